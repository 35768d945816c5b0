"""MovieLens 1M and 100K."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesbandits.datasets.files import Entry, PathLike, Source
from bayesbandits.datasets.tables import codes, numbers, read_headerless, require

if TYPE_CHECKING:
    import pandas as pd

SOURCE = Source("MovieLens", "https://grouplens.org/datasets/movielens/", ("ratings.dat", "u.data"))
GENRES = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary",
    "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi",
    "Thriller", "War", "Western",
)  # fmt: skip
EARLIEST_TIMESTAMP = 788_918_400  # 1995, before MovieLens began: anything less was cut short


class MovieLens(NamedTuple):
    """The three tables of a MovieLens data set.

    Attributes:
        ratings: Columns user, movie, rating (1 to 5) and timestamp (Unix seconds, nullable).
        users: Indexed by id; columns age, gender ("F" or "M") and occupation. In 1M, age is the
            lower end of a band (1 stands for under 18) and occupation a code; in 100K they are
            years and a word.
        movies: Indexed by id; columns title and genres (a tuple of str).

    Examples:
        >>> ratings = bb.datasets.movielens("ml-1m.zip").ratings  # doctest: +SKIP
    """

    ratings: "pd.DataFrame"
    users: "pd.DataFrame"
    movies: "pd.DataFrame"


def movielens(path: PathLike) -> MovieLens:
    """Read MovieLens 1M or 100K (GroupLens; Harper and Konstan, 2015).

    Args:
        path: `ratings.dat` or `u.data`, its folder, or the zip archive as downloaded.

    Examples:
        >>> ratings, users, movies = bb.datasets.movielens("ml-1m.zip")  # doctest: +SKIP
    """
    entry = SOURCE.find(path)
    text = SOURCE.read(entry)
    is_1m = "::" in text[:1000] or entry.name.lower().startswith("ratings")
    users = _users(SOURCE.beside(entry, "users.dat" if is_1m else "u.user"), is_1m)
    movies = _movies(SOURCE.beside(entry, "movies.dat" if is_1m else "u.item"), is_1m)
    with SOURCE.reading(entry):
        return MovieLens(_ratings(text, users, movies), users, movies)


def _ratings(text: str, users: "pd.DataFrame", movies: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    table = read_headerless(text, ["user", "movie", "rating", "timestamp"])
    ratings = {}
    for name, known in (("user", users), ("movie", movies)):
        ratings[name] = numbers(table[name], whole=True).astype(int)
        require(table[name], np.isin(ratings[name], known.index), f"an id in the file of {name}s")
    ratings["rating"] = numbers(table["rating"], 1, 5, whole=True).astype(int)
    seconds = numbers(table["timestamp"], EARLIEST_TIMESTAMP, whole=True, optional=True)
    return pd.DataFrame(ratings).assign(timestamp=pd.array(seconds, dtype="Int64"))


def _users(entry: Entry, is_1m: bool) -> "pd.DataFrame":
    order = ["gender", "age"] if is_1m else ["age", "gender"]
    text = SOURCE.read(entry)
    with SOURCE.reading(entry):
        table = read_headerless(text, ["user", *order, "occupation", "zip"])
        table["age"] = numbers(table["age"], 0, 120, whole=True).astype(int)
        table["gender"] = np.array(["F", "M"])[codes(table["gender"], ["F", "M"])]
        return _by_id(table, "user")[["age", "gender", "occupation"]]


def _movies(entry: Entry, is_1m: bool) -> "pd.DataFrame":
    text = SOURCE.read(entry, "latin-1")
    with SOURCE.reading(entry):
        if is_1m:
            table = read_headerless(text, ["movie", "title", "genres"], "::")
            require(table["genres"], table["genres"].notna(), "genres separated by |")
            table["genres"] = [tuple(names.strip().split("|")) for names in table["genres"]]
        else:
            table = read_headerless(text, ["movie", "title", "released", "video", "url", *GENRES])
            flags = np.column_stack([numbers(table[name], 0, 1, whole=True) for name in GENRES])
            table["genres"] = [tuple(GENRES[j] for j in np.flatnonzero(row)) for row in flags]
        return _by_id(table, "movie")[["title", "genres"]]


def _by_id(table: "pd.DataFrame", name: str) -> "pd.DataFrame":
    table[name] = numbers(table[name], whole=True).astype(int)
    require(table[name], ~table[name].duplicated(), "an id that no earlier line has")
    return table.set_index(name)
