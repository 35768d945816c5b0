"""How ids, tokens and vectors are read."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesbandits.data.column import Rules
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.tables import as_table

USERS = {
    "user": [f"user {i}" for i in range(20)],
    "recent": [["hat", "cap"][: i % 3] for i in range(20)],
    "taste": [[i / 2, 1.0] for i in range(20)],
}


def read(table, encoder=None, **rules):
    encoder = encoder or Encoder.blank(Rules(**rules), takes_ids=True)
    raw, columns, _ = encoder.context.read(table, "table")
    unlisted = columns.unlisted(as_table(table, "table"), raw)
    encoder = encoder.updated(columns)
    return encoder.rows(raw, None, unlisted, None), encoder, columns.decode(raw, unlisted)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_every_library_gives_the_same_rows_and_the_cells_come_back(kind):
    rows, encoder, cells = read(kind(USERS))
    np.testing.assert_array_equal(rows, read(USERS)[0])
    assert encoder.names == ("taste[0]", "taste[1]")
    assert (cells["user"].tolist(), cells["recent"].tolist()) == (USERS["user"], USERS["recent"])


def test_one_row_is_read_as_its_table_is():
    table = {name: USERS[name] for name in ("user", "recent")}
    rows, encoder, _ = read(table)
    for i in (2, 17):
        row = {"user": f" User {i}", "recent": ("hat", "cap")}
        raw, columns = encoder.context.read_row(row, "context")
        unlisted = columns.unlisted_in(row, raw, "context")
        assert columns is encoder.context
        np.testing.assert_array_equal(encoder.rows(raw, None, unlisted, None), rows[i])


def test_rows_from_before_a_column_turned_to_ids_are_carried_over():
    table = {"age": [1.0 * i for i in range(20)], "user": [None, *USERS["user"][1:]]}
    early, old, _ = read({name: cells[:6] for name, cells in table.items()})
    rows, new, _ = read(table, old)
    assert "user=user 3" in old.names
    assert new.names == ("age",)
    np.testing.assert_array_equal(new.carrying(old)(early), rows[:6])


def test_features_stay_once_they_are_fixed_or_if_their_levels_were_listed():
    users = {"user": USERS["user"]}
    fixed = read({"user": USERS["user"][:3]})[1].with_fixed_centres()
    rows, encoder, _ = read(users, fixed)
    assert "user=user 0" in encoder.names
    assert rows[:, -1].tolist() == [0] * 8 + [1] * 12
    assert len(read(users, categorical=users)[1].names) == 20


@pytest.mark.parametrize("bands", [["[18, 25]", "(25, 35]"], ["[0.5, 1.0]", "(1.0, 2.0]"]])
def test_the_names_of_bands_are_levels(bands):
    assert read({"band": bands})[1].names[:2] == tuple(f"band={band}" for band in bands)
