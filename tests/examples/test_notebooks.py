from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from benchmarks import study_report

EXAMPLES = Path(__file__).parents[2] / "examples"
NOTEBOOKS = sorted(EXAMPLES.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def assert_clean(notebook):
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    assert [
        o for o in outputs(notebook) if o.output_type == "error" or o.get("name") == "stderr"
    ] == []


def test_there_are_notebooks():
    assert NOTEBOOKS


@each_notebook
def test_is_saved_with_the_outputs_of_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert_clean(notebook)


@pytest.mark.slow
@each_notebook
def test_runs(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")  # so that figures come back inline
    monkeypatch.setenv("TQDM_DISABLE", "1")
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:IProgress not found")  # as NumPyro is imported
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": EXAMPLES}}).execute()
    assert_clean(notebook)


def test_the_manual_has_the_table_of_the_studys_summary():
    docs = EXAMPLES.parent / "docs"
    table = study_report.verdicts(pd.read_csv(docs / "figures" / "study.csv"))
    assert table in (docs / "choosing-inference.md").read_text("utf-8")
