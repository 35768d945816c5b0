"""Every ```python block of the manual runs, page by page and in order, as do the docstrings'."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import bayesbandits as bb

ROOT = Path(__file__).parents[1]
PAGES = {
    page: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (bb, bb.models, bb.envs, bb.datasets)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
METHODS = {
    f"Agent.{name}": getattr(bb.Agent, name)
    for name in dir(bb.Agent)
    if name.startswith(("decide", "observe", "fit", "predict", "log", "save", "load"))
}
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("bayesbandits/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.parent == ROOT else pytest.mark.slow)
        for page in PAGES
    ],
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(PAGES[page], 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)
    assert len(namespace) > 2


def test_every_public_name_has_an_example():
    assert not [name for name, it in (PUBLIC | METHODS).items() if ">>> " not in (it.__doc__ or "")]


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: \S+\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert not [name for name in PUBLIC if name.rpartition(".")[2] not in listed]


@pytest.mark.slow
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_a_module_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = doctest.testmod(importlib.import_module(module), globs={"bb": bb}, verbose=False)
    assert not found.failed
