import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesbandits.agent.settings import Settings
from bayesbandits.data.actions import BLOCKED, IS_UNKNOWN, WAS_BLOCKED, Actions
from bayesbandits.data.logs import LONG_LOG, read_log

CSV = """id,age,proposed,taken,reward
1,30,a,a,1.5
2,41,b,a,
3,25,b,<blocked>,0
4,52,a,,2
"""
LOG = pd.read_csv(io.StringIO(CSV))


def read(log, actions=("a", "b"), **arguments):
    return read_log(log, Settings().encoder(), actions and Actions(actions), **arguments)


def content(events):
    arrays = (
        events.features(),
        events.proposed,
        events.taken,
        np.nan_to_num(events.reward, nan=-9),
    )
    return events.ids, *(array.tolist() for array in arrays)


@pytest.mark.parametrize(
    "log",
    [
        LOG,
        LOG[LOG.columns[::-1]],
        LOG.convert_dtypes(),
        LOG.assign(taken=["a", "a", BLOCKED, None]),
        LOG.assign(proposed=["A", " b", "B ", "a"], taken=["a", "A", "<Blocked>", " "]),
        LOG.to_dict("records"),
        pd.read_csv(io.StringIO(LOG.to_csv())),
        pd.read_csv(io.StringIO(CSV.replace("\n3", "\n,,,,\n3") + ",,,,\n")),
        pd.concat([LOG.assign(reward=np.nan, taken=None), LOG, LOG]),
        pl.read_csv(io.StringIO(CSV)),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(log):
    assert content(read(log)) == (
        ["1", "2", "3", "4"],
        [[30], [41], [25], [52]],
        [0, 1, 1, 0],
        [0, 0, WAS_BLOCKED, IS_UNKNOWN],
        [1.5, -9, 0, 2],
    )


@pytest.mark.parametrize("taken", [[20, 10, None], ["20", "10", ""]])
@pytest.mark.parametrize("actions", [(10, 20), ("10", "20")])
def test_numbered_actions_survive_a_change_of_type(taken, actions):
    log = pd.DataFrame({"proposed": [10, 10, 20], "taken": taken, "reward": 1})
    assert read(log, actions).taken.tolist() == [1, 0, IS_UNKNOWN]


@pytest.mark.parametrize(
    ("log", "arguments", "message"),
    [
        (LOG.assign(taken="fax"), {}, "column 'taken', row 0, holds the action 'fax'"),
        (LOG.assign(taken=True), {}, "holds True, not an action"),
        (LOG.assign(proposed=["a", None, "a", "a"]), {}, "'proposed', row 1, is blank"),
        (LOG.assign(reward=["1,5", "", "0", "2"]), {}, "'reward', row 0, holds the text '1,5'"),
        (LOG.assign(reward=np.inf), {}, "'reward', row 0, is infinite"),
        (LOG.assign(id=1), {}, "differ in their proposed action. .* id=None"),
        (pd.concat([LOG, LOG.assign(reward=7)]), {}, "id '1' that differ in their reward"),
        (LOG.drop(columns="taken"), {}, "assume_complied=True"),
        (LOG, {"context": ["age", "reward"]}, "not known before deciding"),
        (LOG, {"context": "age"}, r"write context=\['age'\]"),
        (LOG.rename(columns={"reward": "y"}), {"reward": "y"}, r"Say which of \['age'\]"),
        (LOG.rename(columns=str.upper), {}, "It has 'PROPOSED'"),
        (pd.read_csv(io.StringIO(CSV.replace(",", ";"))), {}, "right separator"),
        (pd.read_csv(io.StringIO("Export,,,,\n" + CSV)), {}, "title above its header"),
        (LOG.assign(allowed="a"), {}, "not a list of actions"),
    ],
)
def test_a_bad_log_gets_its_own_message(log, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(log, **arguments)


def test_allowed_is_read_from_lists_or_their_json():
    events = read(LOG.assign(allowed=['["a"]', None, ["b"], ("a", "b")]))
    assert events.allowed.astype(int).tolist() == [[1, 0], [1, 1], [0, 1], [1, 1]]


DECISIONS = pd.DataFrame(
    {
        "id": ["p", "q"],
        "age": [2, 3],
        "proposed": ["hat", "cap"],
        "taken": ["mug", None],
        "reward": 1,
    }
)
OFFERED = pd.DataFrame(
    {
        "id": ["q", "p", "elsewhere", "p", "q", "p"],
        "candidate": ["hat", "cap", "hat", "hat", "cap", "mug"],
        "price": [1, 2, None, 4, 5, 6],
        "allowed": [True, True, True, True, True, False],
    }
)


def test_candidates_are_joined_by_id_in_any_order():
    events = read(DECISIONS, None, candidates=OFFERED)
    assert events.encoder.names == ("price", "age", "price:age")
    assert events.features().tolist() == [[4, 2, 8], [5, 3, 15]]
    assert events.taken.tolist() == [2, IS_UNKNOWN]
    x, allowed = events.candidates()
    assert x[..., 0].tolist() == [[2, 4, 6], [1, 5, 5]]
    assert allowed.tolist() == [[True, True, False], [True, True, False]]


def test_candidates_without_labels_are_numbered_within_their_decision():
    log = DECISIONS.assign(proposed=[2, 0], taken=[0, BLOCKED])
    events = read(log, None, candidates=OFFERED[["id", "price"]])
    assert events.features()[:, 0].tolist() == [6, 1]


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        (None, "needs each decision's candidates"),
        (OFFERED[OFFERED.id != "q"], "no rows for decision 'q'"),
        (OFFERED[:5], "row 0, holds 'mug', which matches 0"),
        (pd.concat([OFFERED, OFFERED]), "holds 'hat', which matches 2"),
    ],
)
def test_bad_candidates_get_their_own_message(candidates, message):
    with pytest.raises(ValueError, match=message):
        read(DECISIONS, None, candidates=candidates)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("names", ["pqrs", "sqrp", "srq", "pr", "prs"])
def test_a_long_log_on_one_array_is_read_in_place_where_its_columns_lie_evenly(order, names):
    x = np.random.default_rng(0).normal(size=(LONG_LOG, 4)).copy(order)
    log = pd.DataFrame(x, columns=list("pqrs"), copy=False)
    log = log.assign(proposed="a", taken="a", reward=1.0)
    context = read(log, context=list(names)).context
    np.testing.assert_array_equal(context, x[:, list(map("pqrs".index, names))])
    assert np.shares_memory(context, x) == (names in ("pqrs", "srq", "pr"))
    x[-1, 2] = np.nan
    with pytest.raises(ValueError, match="column 'r', row 9999, is missing"):
        read(log, context=list(names))


def test_a_file_whose_line_ends_were_missed_is_not_taken_for_an_empty_log():
    with pytest.raises(ValueError, match="all its rows in its header"):
        read(pl.read_csv(io.StringIO(CSV.replace("\n", "\r"))))
