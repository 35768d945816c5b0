from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesbandits.agent.settings import Settings

ROWS = [
    {"age": 30, "plan": "pro", "member": True},
    {"age": 41.5, "plan": "free", "member": False},
    {"age": 25, "plan": "pro", "member": True},
]
EXPECTED = {
    "age": [30, 41.5, 25],
    "plan=pro": [1, 0, 1],
    "plan=free": [0, 1, 0],
    "member": [1, 0, 1],
}


def encode(data, encoder=None, **settings):
    """The features in use, by name, and the encoder that has seen them."""
    encoder = encoder or Settings(**settings).encoder()
    raw, columns, _ = encoder.context.read(data, "context")
    encoder = encoder.updated(columns)
    x = encoder.features(raw)
    assert not x[:, ~np.array(encoder.in_use, dtype=bool)].any()
    named = zip(encoder.names, x.T.tolist(), encoder.in_use, strict=True)
    return {name: values for name, values, used in named if used}, encoder


@pytest.mark.parametrize(
    "table",
    [
        ROWS,
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS).convert_dtypes(),
        pd.DataFrame(ROWS).astype(object),
        pd.DataFrame(ROWS).astype({"plan": "category"}),
        pd.DataFrame(ROWS)[["member", "plan", "age"]],
        pd.DataFrame(ROWS).to_dict("list"),
        pl.DataFrame(ROWS),
        pa.Table.from_pylist(ROWS).select(["member", "plan", "age"]),
        pa.RecordBatch.from_pylist(ROWS),
        pd.DataFrame(ROWS).convert_dtypes(dtype_backend="pyarrow"),
        pl.DataFrame(ROWS).with_columns(pl.col("plan").cast(pl.Categorical)),
    ],
)
def test_every_kind_of_table_gives_the_same_features(table):
    assert encode(table)[0] == EXPECTED
    assert encode(table, encode(ROWS)[1])[0] == EXPECTED


@pytest.mark.parametrize(
    "row",
    [
        ROWS[1],
        dict(reversed(ROWS[1].items())),
        {"age": Decimal("41.5"), "plan": " Free", "member": np.False_},
        pd.Series(ROWS[1]),
        pd.DataFrame(ROWS[1:2]),
        pl.DataFrame(ROWS[1:2]),
        [41.5, "free", False],
    ],
)
def test_every_kind_of_row_is_read_alike(row):
    columns = encode(ROWS)[1].context
    raw, after = columns.read_row(row, "context")
    assert raw.tolist() == [41.5, 1, 0]
    assert after is columns


def test_a_row_is_copied_so_that_the_caller_may_reuse_its_buffer():
    buffer = np.array([1.0, 2.0])
    raw, _ = encode(buffer[None])[1].context.read_row(buffer, "context")
    buffer[0] = 9
    assert raw.tolist() == [1, 2]


def test_new_categories_use_spare_features_then_append_more():
    _, first = encode(ROWS)
    _, second = encode([{**ROWS[0], "plan": "team"}], first)
    assert second.terms == first.terms
    features, third = encode([{**ROWS[0], "plan": plan} for plan in "abc"], second)
    assert third.terms[: len(first.terms)] == first.terms
    assert features["plan=c"] == [0, 0, 1]
    assert features["member"] == [1, 1, 1]
    assert dict(third.space(2).categories)["plan"] == (1, 2, 3, 4, 6, 7, 8, 9)
    assert first.context.columns[1].levels == ("pro", "free")


def test_categories_past_the_limit_share_one_level():
    with pytest.warns(UserWarning, match="max_categories=2"):
        features, _ = encode({"city": list("abcda")}, max_categories=2)
    assert features["city=<other>"] == [0, 0, 1, 1, 0]


def test_integer_ids_are_categories_when_declared_even_after_turning_to_floats():
    features, encoder = encode({"shop": [7, 3, 7]}, categorical=["shop"])
    assert features == {"shop=7": [1, 0, 1], "shop=3": [0, 1, 0]}
    features, _ = encode(pd.DataFrame({"shop": [3, None]}), encoder)
    assert features == {"shop=7": [0, 0], "shop=3": [1, 0], "shop=<missing>": [0, 1]}
    with pytest.raises(ValueError, match="holds '7', but 7 before"):
        encode({"shop": ["7"]}, encoder)


@pytest.mark.parametrize(
    "frame", [lambda v: pd.DataFrame({"shop": pd.array(v)}), lambda v: pl.DataFrame({"shop": v})]
)
def test_large_nullable_ids_stay_distinct(frame):
    features, _ = encode(frame([2**60, 2**60 + 1, None]), categorical=["shop"])
    assert list(features) == [f"shop={2**60}", f"shop={2**60 + 1}", "shop=<missing>"]


def test_a_pandas_category_keeps_its_order_and_may_hold_intervals():
    features, _ = encode(pd.DataFrame({"band": pd.cut([15, 5], [0, 10, 20])}))
    assert list(features.items()) == [("band=(0, 10]", [0, 1]), ("band=(10, 20]", [1, 0])]


def test_a_numeric_frame_is_matched_by_name_in_any_order():
    frame = pd.DataFrame({"a": [1.0], "b": [2.0]})
    features, encoder = encode(frame)
    assert encode(frame, encoder)[0] == encode(frame[["b", "a"]], encoder)[0] == features


def test_an_accent_is_one_level_however_it_is_encoded():
    assert encode({"town": ["Malm\u00f6", "MALMO\u0308"]})[0] == {"town=Malmö": [1, 1]}


def test_declared_levels_fix_the_order_and_reserve_nothing():
    _, encoder = encode({"size": ["L"]}, categorical={"size": ["S", "M", "L"]})
    assert encoder.names == ("size=S", "size=M", "size=L")


@pytest.mark.parametrize(
    "table",
    [
        {"age": [30, None]},
        {"age": [30, np.nan]},
        {"age": [30, ""]},
        {"age": np.ma.array([30, 5], mask=[False, True])},
        pd.DataFrame({"age": pd.array([30, None])}),
        pd.DataFrame({"age": [30, pd.NA]}),
        pl.DataFrame({"age": [30, None]}),
        pa.table({"age": [30, None]}),
    ],
)
def test_a_missing_number_is_refused_or_gets_an_indicator(table):
    with pytest.raises(ValueError, match="column 'age', row 1, is missing"):
        encode(table)
    assert encode(table, allow_missing=["age"])[0] == {"age": [30, 30], "age=<missing>": [0, 1]}


def test_an_indicator_is_not_set_by_any_number():
    features, _ = encode({"a": [-2, -1, None], "b": ["u", "v", "u"]}, allow_missing=True)
    assert features["a=<missing>"] == [0, 0, 1]


@pytest.mark.parametrize(
    "text", ["1,5", " 3", "3", "1 000", "-2.5e3", "12%", "$5", "1.234,5", ",5"]
)
def test_text_that_looks_like_a_number_is_refused_with_its_cell(text):
    frame = pd.DataFrame({"income": ["low", text]}, index=["ann", "bo"])
    with pytest.raises(ValueError, match=r"column 'income', row 'bo', .* looks like a number"):
        encode(frame)
    with pytest.raises(ValueError, match=r"column 'income', row 1, holds the text"):
        encode({"income": [2.0, text]})
    assert f"income={text}" in encode(frame, categorical=["income"])[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({**ROWS[0], "age": np.inf}, "'age', row 0, is infinite"),
        ({**ROWS[0], "age": 1e200}, "too large"),
        ({**ROWS[0], "age": 10**400}, "too large"),
        ({**ROWS[0], "age": 1j}, "where a number is needed"),
        ({**ROWS[0], "age": [1, 2]}, "not a single value"),
        ({**ROWS[0], "age": pd.Timestamp("2024-01-01")}, "where a number is needed"),
        ({**ROWS[0], "plan": 3}, "number 3 in a column of text"),
        ({**ROWS[0], "town": "x"}, r"not set up with: \['town'\]"),
        ({"Age": 1, "plan": "pro", "member": True}, "It has 'Age': names must match"),
        (np.ones(2), "has 2 columns, but was set up with 3"),
        (np.ones((1, 3)), r"must be one row .* shape \(1, 3\)"),
        (pd.DataFrame(ROWS), "must be one row"),
        (3.0, "must be one row"),
        (None, "context is missing"),
    ],
)
def test_a_bad_row_gets_its_own_message(row, message):
    with pytest.raises(ValueError, match=message):
        encode(ROWS)[1].context.read_row(row, "context")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.inf, np.nan, 1e200])
def test_the_array_fast_path_lets_nothing_bad_through(value):
    with pytest.raises(ValueError, match="column 'x1', row 0"):
        encode(np.ones((1, 2)))[1].context.read_row(np.array([1.0, value]), "context")


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (pd.DataFrame({"day": pd.to_datetime(["2024-01-01"])}), {}, "'day' holds dates"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "two columns called 'a'"),
        ({"day": ["1/2/2024"]}, {}, "row 0, holds the date"),
        ([[1, 2], [3]], {}, "rows have one length"),
        ([{"a": 1}, {"b": 1}], {}, "column 'a', row 1, is missing"),
        ({"a": [1]}, {"categorical": ["b"]}, r"categorical names \['b'\]"),
    ],
)
def test_a_bad_table_gets_its_own_message(table, settings, message):
    with pytest.raises(ValueError, match=message):
        encode(table, **settings)


def cross(user, items, **settings):
    encoder = Settings(**settings).encoder()
    context, context_columns = encoder.context.read_row(user, "context")
    raw, item_columns, _ = encoder.items.read(items, "candidates")
    encoder = encoder.updated(context_columns, item_columns)
    return dict(zip(encoder.names, encoder.features(context, raw).T.tolist(), strict=True))


def test_candidates_with_a_context_get_item_user_and_product_features():
    assert cross(np.array([2.0]), np.array([[3.0, 5.0], [7.0, 1.0]])) == {
        "x0": [3, 7],
        "x1": [5, 1],
        "context.x0": [2, 2],
        "x0:context.x0": [6, 14],
        "x1:context.x0": [10, 2],
    }


def test_interactions_can_be_chosen_or_turned_off():
    user, items = {"age": 2, "rank": 3}, {"price": [5, 7], "kind": ["a", "b"]}
    chosen = cross(user, items, interactions=[("kind", "age")], categorical={"kind": ["a", "b"]})
    assert {k: v for k, v in chosen.items() if ":" in k} == {
        "kind=a:age": [2, 0],
        "kind=b:age": [0, 2],
    }
    assert not any(":" in name for name in cross(user, items, interactions=False))
    with pytest.raises(ValueError, match="interactions names"):
        cross(user, items, interactions=[("age", "kind")])


def test_too_many_products_are_refused():
    with pytest.raises(ValueError, match="interactions=False"):
        cross(np.ones(100), np.ones((2, 100)))


def test_codes_keep_their_case_and_words_do_not():
    features, _ = encode({"c": ["aB3x", "Ab3X", "ab3x", "New York", "NEW YORK ", "aBcD", "abcd"]})
    assert list(features) == ["c=aB3x", "c=Ab3X", "c=ab3x", "c=New York", "c=aBcD", "c=abcd"]


def test_a_blank_in_an_arrow_dictionary_stays_blank():
    table = pa.table({"plan": pa.array(["pro", None]).dictionary_encode()})
    assert encode(table)[0] == {"plan=pro": [1, 0], "plan=<missing>": [0, 1]}


def test_a_key_that_a_dict_lacks_is_named_or_missing():
    with pytest.raises(ValueError, match=r"no column 'b'. Its keys are \['a'\]"):
        encode([{"a": 1, "b": 2}])[1].context.read_row({"a": 1}, "context")
    features, encoder = encode([{"a": 1, "b": 2}, {"b": 3, "c": "u"}], allow_missing=True)
    assert features["a=<missing>"] == features["c=u"] == [0, 1]
    assert encode([{"a": 1, "c": "u"}], encoder)[0]["b=<missing>"] == [1]


def test_a_code_that_lost_its_zeros_in_a_file_is_refused():
    with pytest.raises(ValueError, match="holds 123, but '0123' before"):
        encode({"zip": [123]}, encode({"zip": ["0123"]}, categorical=["zip"])[1])
