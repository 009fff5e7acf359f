"""The shape of the source: what `oxsvm` shows, and that no imports go in a circle."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import oxsvm

PACKAGE = Path(oxsvm.__file__).parent
CORE = Path(__file__).parents[1] / "rust/core/src"


def test_dir_lists_the_public_names_only():
    assert dir(oxsvm) == sorted([*oxsvm.__all__, "dask", "explain", "io", "plot"])


def test_python_imports_have_no_circle():
    def name(path):
        return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)

    paths = {name(path).removesuffix(".__init__"): path for path in PACKAGE.rglob("*.py")}
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name(path.parent))
                for target in (f"{base}.{alias.name}" for alias in node.names):
                    if target != "oxsvm._native":
                        graph[module] |= {target if target in paths else base} & paths.keys()
    assert "oxsvm._estimators.kernel_svm" in graph["oxsvm._estimators.classifiers"]
    TopologicalSorter(graph).prepare()


def test_each_core_module_uses_only_those_listed_above_it():
    order = re.findall(r"mod (\w+);", (CORE / "lib.rs").read_text(encoding="utf-8"))
    assert order[0] == "plan"
    for index, module in enumerate(order):
        for path in (CORE / module).rglob("*.rs"):
            used = re.findall(r"crate::([a-z_]+)", path.read_text(encoding="utf-8"))
            assert path.name == "tests.rs" or set(used) <= set(order[: index + 1]), path
