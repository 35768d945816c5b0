"""Three classification data sets from the UCI Machine Learning Repository."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from bayesbandits.datasets.files import PathLike, Source
from bayesbandits.datasets.tables import codes, numbers, read_headerless

if TYPE_CHECKING:
    import pandas as pd

UCI = "https://archive.ics.uci.edu/dataset/"
COVERTYPE = Source("Covertype", UCI + "31/covertype", ("covtype*.data", "covtype*.csv"))
CNAE9 = Source("CNAE-9", UCI + "233/cnae+9", ("cnae-9.data", "cnae-9.csv"))
ADS = Source("Internet Advertisements", UCI + "51/internet+advertisements", ("ad.data", "ad.csv"))

TERRAIN = (
    "elevation", "aspect", "slope", "distance_to_water", "height_above_water", "distance_to_road",
    "shade_9am", "shade_noon", "shade_3pm", "distance_to_fire",
)  # fmt: skip


def covertype(path: PathLike) -> tuple["pd.DataFrame", np.ndarray]:
    """Read Covertype (Blackard and Dean, 1999), whole or any subset of its lines.

    Args:
        path: `covtype.data.gz` or `covtype.data`, its folder, or the zip archive.

    Returns:
        X, (n, 54): ten terrain measurements in their own units, 4 wilderness and 40 soil flags.
        y, (n,): the forest type, 0 to 6 (the publisher's label minus 1).

    Examples:
        >>> X, y = bb.datasets.covertype("covtype.data.gz")  # doctest: +SKIP
    """
    flags = _numbered("wilderness", 4) + _numbered("soil", 40)
    with _table(COVERTYPE, path, [*TERRAIN, *flags, "label"]) as table:
        columns = {name: numbers(table[name], whole=True) for name in TERRAIN}
        columns |= {name: numbers(table[name], 0, 1, whole=True) for name in flags}
        return _frame(columns), _labels(table, 7)


def cnae9(path: PathLike) -> tuple["pd.DataFrame", np.ndarray]:
    """Read CNAE-9 (Ciarelli and Oliveira, 2009). Its labels cycle in file order.

    Args:
        path: `CNAE-9.data`, its folder, or the zip archive.

    Returns:
        X, (n, 856): word counts in a company's description.
        y, (n,): its line of business, 0 to 8 (the publisher's label minus 1).

    Examples:
        >>> X, y = bb.datasets.cnae9("CNAE-9.data")  # doctest: +SKIP
    """
    words = _numbered("word", 856)
    with _table(CNAE9, path, ["label", *words]) as table:
        columns = {name: numbers(table[name], 0, whole=True) for name in words}
        return _frame(columns), _labels(table, 9)


def internet_ads(path: PathLike) -> tuple["pd.DataFrame", np.ndarray]:
    """Read Internet Advertisements (Kushmerick, 1999). The file is sorted by label.

    Args:
        path: `ad.data`, its folder, or the zip archive.

    Returns:
        X, (n, 1558): an image's height, width and aspect ratio, `local`, and 1,554 flags for
            terms in its addresses and captions. An unknown value (`?`) becomes 0.
        y, (n,): 1 for an advertisement, otherwise 0.

    Examples:
        >>> X, y = bb.datasets.internet_ads("ad.data")  # doctest: +SKIP
    """
    geometry, terms = ["height", "width", "aspect_ratio"], _numbered("term", 1554)
    with _table(ADS, path, [*geometry, "local", *terms, "label"]) as table:
        columns = {name: numbers(table[name], 0, optional=True) for name in geometry}
        columns["local"] = numbers(table["local"], 0, 1, whole=True, optional=True)
        columns |= {name: numbers(table[name], 0, 1, whole=True) for name in terms}
        return _frame(columns), codes(table["label"], ["nonad.", "ad."])


@contextmanager
def _table(source: Source, path: PathLike, columns: list[str]) -> Iterator["pd.DataFrame"]:
    """The file's cells. A fault that is found in them is reported with the file's name."""
    entry = source.find(path)
    text = source.read(entry)
    with source.reading(entry):
        yield read_headerless(text, columns)


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}_{j}" for j in range(1, count + 1)]


def _labels(table: "pd.DataFrame", classes: int) -> np.ndarray:
    return numbers(table["label"], 1, classes, whole=True).astype(int) - 1


def _frame(columns: dict[str, np.ndarray]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns).fillna(0.0)
