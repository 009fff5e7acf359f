# `make demo` and `make test` need only Python and Rust, and set up the rest in .venv.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
NATIVE := $(shell find rust plugins/vector plugins/string -name '*.rs' -o -name Cargo.toml)
export PYO3_PYTHON := $(BIN)/python

.PHONY: demo test lint bench
demo: .venv/built
	$(BIN)/python examples/demo.py

test: .venv/built .venv/dev
	cargo test --locked --workspace --exclude oxsvm-bindings
	$(BIN)/pytest

lint: .venv/built .venv/dev
	cargo fmt --all --check
	cargo fmt --check --manifest-path plugins/example-rust/Cargo.toml
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --manifest-path plugins/example-rust/Cargo.toml --target-dir target -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml oxsvm._native

# A peer that cannot be installed is reported as absent.
bench: .venv/built
	-$(BIN)/pip install --quiet --group peers
	$(BIN)/python benches/run.py --data $(or $(DATA),data)

.venv/ready:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	touch $@

.venv/dev: .venv/ready pyproject.toml
	$(BIN)/pip install --quiet --group dev
	touch $@

.venv/built: .venv/ready pyproject.toml Cargo.toml Cargo.lock $(NATIVE)
	$(BIN)/pip install --quiet --editable .
	touch $@
