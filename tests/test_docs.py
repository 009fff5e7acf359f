"""The examples and the code in the manual run, and every public name is documented."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import oxsvm

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_draws_or_prints_a_good_score(path, capsys):
    runpy.run_path(str(path))
    accuracies = [
        float(text) for text in re.findall(r"accuracy ([\d.]+\d)", capsys.readouterr().out)
    ]
    assert plt.get_fignums() or min(accuracies) > 0.85
    plt.close("all")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if CODE.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_code_runs_as_one_script(page, run_python):
    code = "\n".join(CODE.findall(page.read_text("utf-8")))
    assert run_python(code + "\nprint('finished')").endswith("finished")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "module",
    [oxsvm, oxsvm.explain, oxsvm.io, oxsvm.plot, oxsvm.dask],
    ids=lambda module: module.__name__,
)
def test_public_names_are_documented(module):
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    for name in module.__all__:
        assert name in reference
        value = getattr(module, name)
        members = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
        for label, item in [(name, value), *members]:
            assert label.startswith("_") or inspect.getdoc(item), f"{name}.{label}"


CLASSES = [
    value
    for module in (oxsvm, oxsvm.explain)
    for name in module.__all__
    if inspect.isclass(value := getattr(module, name))
]


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_a_public_class_has_an_example_that_runs(kind):
    example = doctest.DocTestParser().get_doctest(kind.__doc__, {}, kind.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
