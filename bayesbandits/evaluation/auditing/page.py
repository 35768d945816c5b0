"""An audit as HTML. Every text is escaped here, and figures are images, so none of it can run."""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping
from html import escape
from typing import TYPE_CHECKING

from bayesbandits.evaluation.auditing import wording
from bayesbandits.evaluation.auditing.figure import plot_tables

if TYPE_CHECKING:
    import pandas

CELL = "text-align:left;padding:0.25em 0.7em;white-space:nowrap;border-bottom:1px solid #ccc"
HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>What overrides cost</title></head>
<body style="font:15px/1.45 system-ui,sans-serif;max-width:68em;margin:2em auto;padding:0 1em">
<h1>What overrides cost</h1>
"""


def document(body: str) -> str:
    """A page that stands alone."""
    return f"{HEAD}{body}\n</body></html>\n"


def body(
    headline: str,
    notes: Iterable[str],
    tables: Mapping[str, "pandas.DataFrame"],
    key: Iterable[str],
    level: float,
) -> str:
    """The headline and the findings, then a figure and a table for each view."""
    parts = [f"<p><b>{escape(headline)}</b></p>", _list(notes)]
    for view, table in tables.items():
        title = f"By {wording.label(table.index.name) if view == 'segment' else view}"
        parts += [f"<h3>{escape(title)}</h3>", _image({view: table}, level, title), _table(table)]
    parts.append(f'<div style="font-size:smaller">{_list(key)}</div>')
    # Notebooks would read text between two dollar signs as mathematics.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def _table(table: "pandas.DataFrame") -> str:
    rows = (
        "".join(f'<{tag} style="{CELL}">{escape(cell)}</{tag}>' for cell in row)
        for number, row in enumerate(wording.readable(table))
        for tag in ["td" if number else "th"]
    )
    cells = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div style="overflow-x:auto"><table style="border-spacing:0">{cells}</table></div>'


def _image(tables: Mapping[str, "pandas.DataFrame"], level: float, title: str) -> str:
    figure, file = plot_tables(tables, level, shown=False), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table beside it has the text
        figure.savefig(file, format="png", dpi=110, facecolor="white")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<img src="{source}" alt="{escape(title)}: shares and costs" style="max-width:100%">'
