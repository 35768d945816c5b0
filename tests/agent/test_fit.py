import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from agent.helpers import ABC, UNIT, Clock, X, assert_same_beliefs, frozen, play, rows

import bayesbandits as bb
from bayesbandits.agent import fitting, repeats

pytestmark = pytest.mark.filterwarnings("ignore:fit took these columns")


def fresh(**settings):
    return bb.Agent(bb.CompTS(), ABC, seed=1, **settings)


def stored(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)))


@pytest.fixture(scope="module")
def veteran():
    agent = bb.Agent(bb.CompTS(), ABC, seed=0)
    play(agent, range(300))
    return agent.refit()


@pytest.mark.parametrize(
    "form",
    [
        lambda log: log,
        stored,
        lambda log: log[log.columns[::-1]],
        lambda log: pl.read_csv(io.StringIO(log.to_csv(index=False))),
        lambda log: log.sample(frac=1, random_state=0),
    ],
)
def test_fit_equals_a_replay_followed_by_refit(veteran, form):
    agent = fresh().fit(form(veteran.log()), context=["x0", "x1"])
    assert_same_beliefs(agent, veteran, context={"x1": -1.0, "x0": 0.5})
    assert agent.stats["rewards"] == veteran.stats["rewards"] > 200


def test_fit_gives_the_exact_posterior():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 2)), rng.normal(size=50)
    log = pd.DataFrame(x).assign(offered="a", shown="b", spend=y)
    agent = bb.Agent(bb.LinTS(reward=UNIT), ABC)
    agent.fit(log, context=[0, 1], proposed="offered", taken="shown", reward="spend")
    design = np.column_stack([np.ones(50), x])
    mean = np.linalg.solve(design.T @ design + np.eye(3), design.T @ y)
    assert agent.posterior()["b"].quantile(X[None], 0.5) == pytest.approx(mean @ [1, *X])


def test_overlapping_logs_teach_each_part_once(veteran):
    log, agent = veteran.log(), fresh()
    agent.fit(log[:200].assign(reward=log.reward[:200].where(log.index[:200] < 100)))
    agent.fit(stored(log[50:])).fit(log)
    assert_same_beliefs(agent, veteran, context=X)


def test_an_agent_skips_what_it_learned_live_even_beyond_its_log(veteran):
    agent = bb.Agent(bb.CompTS(), ABC, seed=0, max_log=10)
    play(agent, range(300))
    before = rows(agent, "reward"), rows(agent, "compliance")
    agent.fit(veteran.log())
    assert (rows(agent, "reward"), rows(agent, "compliance")) == before


def test_a_log_settles_the_decisions_that_are_pending():
    agent = fresh()
    first, second = agent.decide(X, allowed=["a"]), agent.decide(X, allowed=["b"])
    agent.observe(first, taken="a")
    with pytest.raises(ValueError, match="Conflicting"):
        agent.fit(agent.log().assign(taken="b"))
    agent.fit(agent.log().assign(taken=[None, "b"], reward=[1.0, 2.0]))
    assert agent.observe(second, reward=2.0) == "repeat"
    assert rows(agent, "reward") == {"a": [1], "b": [2], "c": []}
    assert rows(agent, "compliance") == {"a": [1], "b": [1], "c": []}


def test_a_reward_that_follows_a_fitted_row_teaches_only_the_reward():
    worker, learner = fresh(), fresh()
    worker.observe(decision := worker.decide(X, allowed=["a"]), taken="a")
    with pytest.raises(KeyError, match="came from a log"):
        learner.fit(worker.log()).observe(decision.id, reward=3.0)
    learner.observe(decision.to_json(), taken="a", reward=3.0)
    assert (rows(learner, "compliance")["a"], rows(learner, "reward")["a"]) == ([1], [3])


def test_row_numbers_called_id_do_not_hide_a_second_file(veteran):
    log = veteran.log()[["x0", "x1", "proposed", "taken", "reward"]].dropna()
    monday, tuesday = (log[i : i + 100].assign(id=range(100)) for i in (0, 100))
    agent = fresh().fit(monday).fit(stored(monday))
    assert agent.stats["rewards"] == 100
    with pytest.raises(ValueError, match="pass id=None"):
        agent.fit(tuesday)
    assert agent.fit(tuesday, id=None).stats["rewards"] == 200


def test_an_unknown_action_is_named_and_nothing_is_learned(veteran):
    agent, log = fresh(), veteran.log()
    before, log.loc[250, "taken"] = frozen(agent), "fax"
    with pytest.raises(ValueError, match="row 250, holds the action 'fax'"):
        agent.fit(log)
    assert frozen(agent) == before


def test_a_log_needs_neither_propensities_nor_ids(veteran):
    log = veteran.log()[["x0", "x1", "proposed", "taken", "reward"]]
    assert_same_beliefs(fresh().fit(log), veteran, context=X)


def test_a_blank_reward_takes_the_default_only_once_its_window_has_closed():
    log = pd.DataFrame(
        {"x0": 1, "x1": 0, "proposed": "a", "taken": "a", "reward": [4, None, 5, None]}
    )
    agent = fresh(reward_window=10, default_reward=0, clock=Clock(100))
    agent.fit(log.assign(id=list("pqrs"), time=pd.to_datetime([0, 0, 95, 95], unit="s")))
    assert (rows(agent, "reward")["a"], rows(agent, "compliance")["a"]) == ([4, 0], [1] * 4)


def test_context_columns_may_share_a_name_with_the_logs_own():
    agent = bb.Agent(bb.Uniform(), ABC)
    agent.retire_action("b")
    agent.observe(agent.decide({"time": 3, "status": "new"}), taken=bb.BLOCKED)
    log = stored(agent.log())
    assert log.loc[0, ["context.time", "context.status", "allowed"]].tolist() == [
        3,
        "new",
        '["a", "c"]',
    ]
    assert log.taken[0] == bb.BLOCKED
    assert bb.Agent(bb.Uniform(), ABC).fit(log).columns == ["time", "status"]


def test_declared_categories_stay_categories_in_the_log():
    agent = bb.Agent(bb.Uniform(), ABC, categorical=["shop", "zip"])
    agent.decide_batch({"shop": [7, None], "zip": ["0123", "0456"]})
    names = fitting.read(bb.Agent(bb.Uniform(), ABC)._state, agent.log()).encoder.names
    assert {"shop=7", "shop=<missing>", "zip=0123", "zip=0456"} <= set(names)


def test_an_empty_log_is_accepted():
    assert fresh().fit(fresh().log()).stats["fitted"] == 0


def test_with_candidates_fit_equals_a_replay_from_either_form_of_the_log():
    agent, rng = bb.Agent(bb.CompTS(), seed=0), np.random.default_rng(0)
    for step in range(120):
        items = pd.DataFrame(rng.normal(size=(3 + step % 3, 2))).rename(index=lambda i: f"item {i}")
        decision = agent.decide(rng.normal(size=1), candidates=items, allowed=items.index[1:])
        taken = [decision.action, decision.action, "item 0", bb.BLOCKED, "ad"][step % 5]
        features = rng.normal(size=2) if taken == "ad" else None
        agent.observe(decision, taken=taken, reward=rng.normal(), taken_features=features)
    log, long = agent.refit().log(), agent.candidate_log()
    for other in (
        bb.Agent(bb.CompTS()).fit(log),
        bb.Agent(bb.CompTS()).fit(
            stored(log), candidates=stored(long.sample(frac=1, random_state=0))
        ),
    ):
        assert_same_beliefs(other, agent, context=[1.0], candidates=items)


@pytest.mark.parametrize("has_ids", [True, False])
def test_the_agent_can_tell_its_training_rows_from_others_that_look_alike(has_ids):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"proposed": rng.choice(ABC, 2000), "reward": rng.integers(2, size=2000)})
    log = log.assign(id=log.index.map("r{}".format)) if has_ids else log
    agent = bb.Agent(bb.Uniform(), ABC, assume_complied=True).fit(log[:1000])

    def learned(table):
        return repeats.learned_rows(agent._state, fitting.read(agent._state, table))

    assert learned(log[900:1100]).tolist() == [True] * 100 + [False] * 100
    assert not learned(log[1000:].reset_index(drop=True)).any()


@pytest.fixture
def long_log():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(70_000, 3)), columns=["x0", "x1", "reward"])
    return log.assign(proposed=(action := rng.choice([7, 3, 5], len(log))), taken=1.0 * action)


def test_a_long_log_is_learned_whole_through_its_chunks_and_folds(long_log):
    agent = bb.Agent(bb.LinTS(reward=UNIT, history=5000), [3, 5, 7]).fit(long_log)
    for action, own in long_log.groupby("proposed"):
        x = np.column_stack([np.ones(len(own)), own[["x0", "x1"]]])
        mean = np.linalg.solve(np.eye(3) + x.T @ x, x.T @ own["reward"])
        assert agent.posterior()[action].quantile(X[None], 0.5) == pytest.approx(mean @ [1, *X])


@pytest.mark.parametrize(("column", "value"), [("proposed", 4), ("x1", np.nan), ("x0", np.inf)])
def test_a_bad_cell_far_down_a_long_log_is_named(long_log, column, value):
    long_log.loc[[61_234, 65_000], column] = value
    with pytest.raises(ValueError, match=f"column '{column}', row 61234,"):
        bb.Agent(bb.LinTS(), [3, 5, 7]).fit(long_log)


def test_the_cell_that_made_a_column_text_is_the_one_named():
    log = stored(pd.DataFrame({"proposed": "a", "taken": "a", "reward": [0.25, -1, "(2)", 3]}))
    with pytest.raises(ValueError, match=r"'reward', row 2, holds the text '\(2\)'"):
        fresh().fit(log)


def uniform(actions=ABC, **settings):
    return bb.Agent(bb.Uniform(), actions, **settings)


def simple_log(n=100, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(size=n), "proposed": "a", "taken": "a", "reward": 0.0})


def test_weights_undo_the_sampling_of_a_log():
    log = pd.DataFrame({"proposed": "a", "taken": "a", "reward": [1] * 200 + [0] * 980})
    agent = bb.Agent(bb.LinTS(reward=UNIT), ABC)
    with pytest.raises(ValueError, match="'count', row 0, is -1"):
        agent.fit(log.assign(count=-1), weight="count")
    agent.fit(log.assign(count=np.where(log.reward, 1, 10)), weight="count")
    assert agent.predict().value["a"] == pytest.approx(0.02, abs=1e-4)


def test_rows_fitted_with_reasons_are_logged_and_saved(tmp_path):
    log = simple_log(4).assign(taken=list("abca"), rule=[None, "cap", "age", ""], n=[1, 2, 3, 4])
    uniform().fit(log, context=["x"], reason="rule", weight="n").save(tmp_path / "agent")
    kept = bb.Agent.load(tmp_path / "agent").log()
    assert kept.reason.fillna("").tolist() == ["", "cap", "age", ""]
    assert kept.row_weight.tolist() == [1, 2, 3, 4]
    assert kept[["x", "proposed", "taken"]].to_dict() == log[["x", "proposed", "taken"]].to_dict()
    other = bb.Agent(bb.LinTS(reward=UNIT), ABC).fit(kept)
    assert other.posterior()["a"].rows.weight.tolist() == [1, 4]


def test_the_context_that_was_inferred_is_announced():
    log = simple_log().assign(**{"revenue": 1.0, "Decision Id": range(100)})
    with pytest.warns(UserWarning, match=r"as the context: \['x', 'revenue'\]"):
        agent = uniform().fit(log)
    assert agent.fit(log).stats["skipped"] == 100


def test_a_table_without_ids_is_caught_when_it_comes_again_whole_grown_or_in_part():
    log, few_valued = simple_log(), simple_log().drop(columns="x")
    for first, second in [(log, log), (log[:60], log[30:]), (few_valued[:50], few_valued)]:
        agent = uniform().fit(first)
        with pytest.warns(UserWarning, match="were fitted before"):
            assert agent.fit(second).stats["rewards"] == 100
    assert agent.fit(few_valued, id=None).stats["rewards"] == 200


@pytest.mark.filterwarnings("error::UserWarning")
def test_new_days_of_few_valued_rows_are_never_taken_for_repeats():
    agent, rng = uniform(), np.random.default_rng(0)
    for _ in range(30):
        clicks = 1.0 * (rng.random(300) < 0.1)
        agent.fit({"proposed": ABC * 100, "taken": ABC * 100, "reward": clicks})
    assert agent.stats["rewards"] == 9000


@pytest.mark.parametrize("name", ["id", "decision_id"])
@pytest.mark.parametrize("live", [False, True])
def test_ids_of_users_or_of_one_day_are_refused(name, live):
    agent, users = uniform(), {name: [f"u{i}" for i in range(100)]}
    if live:
        agent.decide_batch(simple_log()[["x"]], ids=users[name])
    else:
        agent.fit(simple_log().assign(**users))
    with pytest.raises(ValueError, match="pass id=None"):
        agent.fit(simple_log(seed=1).assign(**users))


def through(kind, log):
    if kind == "csv":
        return stored(log)
    if kind == "json":
        return pd.read_json(io.StringIO(log.to_json()))
    log.to_excel(file := io.BytesIO(), index=False)
    return pd.read_excel(file)


@pytest.mark.parametrize("kind", ["csv", "xlsx", "json"])
@pytest.mark.parametrize(
    ("ids", "actions", "cause"),
    [
        ([f"{i:05}" for i in range(8)], ["a", "b"], None),
        ([1234567890123456789 + 7777 * i for i in range(8)], ["a", "b"], "last digits"),
        (range(8), ["001", "2"], None),
        (range(8), ["1.1", "1.10"], r"any of \['1.1', '1.10'\]"),
        (range(8), ["NA", "b"], "keep_default_na"),
    ],
)
def test_a_log_through_a_file_gives_the_same_or_names_the_cause(kind, ids, actions, cause):
    log = simple_log(8).assign(id=ids, proposed=actions * 4, taken=actions * 4)
    agent = uniform(actions).fit(log)
    try:
        assert agent.fit(through(kind, log)).stats["rewards"] == 8
    except ValueError as error:
        assert re.search(cause, str(error))
    else:
        found = fitting.read(agent._state, through(kind, log))
        assert found.proposed.tolist() == found.taken.tolist() == [0, 1] * 4


def test_a_discontinued_action_can_be_skipped():
    log = simple_log(3).assign(proposed=["a", "fax", "a"], taken=["a", "fax", "fax"])
    with pytest.raises(ValueError, match="errors='skip'"):
        uniform().fit(log)
    stats = uniform().fit(log, errors="skip").stats
    assert (stats["complied"], stats["overridden"]) == (1, 1)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"reward": [0, 1, 0, 1]}, [0, 1, 2, 3]),
        ({"reward": [1, 1, 0, 0]}, [0, 0, 0, 0]),
        ({"reward": [1, 1, 0, 0], "time": [9, 5, 5, 7]}, [3, 0, 0, 2]),
    ],
)
def test_the_models_are_told_in_what_order_a_logs_decisions_were_made(columns, expected):
    agent = uniform().fit(simple_log(4).assign(**columns), reason="taken")
    assert agent._state.ledger.proposals["order"][:4].tolist() == expected


def test_a_log_whose_column_of_actions_taken_is_empty_is_not_passed_over_in_silence():
    log = pd.DataFrame({"proposed": ["a", "b"], "did": None, "reward": 1.0})
    with pytest.warns(UserWarning, match="'did' is blank or unknown in every row"):
        bb.Agent(bb.Uniform(), ABC).fit(log, taken="did", context=[])
