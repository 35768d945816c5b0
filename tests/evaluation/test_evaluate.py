import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from evaluation.logged_world import ACTIONS, contexts, make_log, rule, true_value, values

import bayesbandits as bb

pytestmark = pytest.mark.filterwarnings("error:Do not trust")


@pytest.fixture(scope="module")
def log():
    return make_log(0)


def assert_near(result, truth, names=("doubly_robust", "snips", "ips")):
    table = result.summary().loc[list(names)]
    assert (abs(table["value"] - truth) < 3.5 * table["se"]).all(), (table, truth)


@pytest.mark.slow
@pytest.mark.parametrize("linear", [False, True])
def test_intervals_cover_the_true_value_in_500_logs(linear):
    truth, covered, flagged = true_value(linear=linear), [], 0
    for seed in range(500):
        log = make_log(seed, linear=linear)
        with warnings.catch_warnings(action="ignore"):  # flagged logs count too
            result = bb.evaluate(rule(contexts(log)), log)
        table, flagged = result.summary(), flagged + (not result.ok)
        covered.append((table["low"] < truth) & (truth < table["high"]))
    coverage = pd.DataFrame(covered).mean()
    print(f"\nlinear={linear}, {flagged} flagged", coverage.to_dict())
    assert flagged < 25
    assert (coverage if linear else coverage.drop("direct")).between(0.92, 0.98).all()


def test_missing_rewards_are_neither_dropped_nor_zero():
    log = make_log(1, n=40_000)
    result = bb.evaluate(rule(contexts(log)), log)
    assert result.ok
    assert result.missing == pytest.approx(log["reward"].isna().mean())
    assert_near(result, true_value())
    complete = log.dropna()
    chosen = rule(contexts(complete))[complete["proposed"].to_numpy()[:, None] == ACTIONS]
    dropped = np.average(complete["reward"], weights=chosen / complete["propensity"])
    assert dropped - true_value() > 5 * result.summary()["se"].iloc[0]


def test_rows_are_weighted_by_the_proposal():
    log = make_log(2, missing=False)
    weight = (log["proposed"] == "b") / log["propensity"]
    result = bb.evaluate("b", log)
    table = result.summary()
    assert table.loc["ips", "value"] == pytest.approx((weight * log["reward"]).mean())
    assert table.loc["ips", "se"] == pytest.approx((weight * log["reward"]).sem())
    assert table.loc["snips", "value"] == pytest.approx(np.average(log["reward"], weights=weight))
    assert result.effective_sample_size == pytest.approx(weight.sum() ** 2 / (weight**2).sum())
    assert table.equals(bb.evaluate("b", log.drop(columns="taken")).summary())


@pytest.mark.parametrize("logger", ["random", "bts"])
@pytest.mark.parametrize(("campaign", "items"), [("all", 80), ("men", 34), ("women", 46)])
def test_open_bandit_data_by_hand(data_dir, logger, campaign, items):
    log = pd.read_csv(data_dir / "obd" / logger / campaign / f"{campaign}.csv.gz")
    table = np.random.default_rng(0).dirichlet(np.ones(items), 3)[log["position"] - 1]
    weight = table[np.arange(len(log)), log["item_id"]] / log["propensity_score"].to_numpy()
    names = {"proposed": "item_id", "reward": "click", "propensity": "propensity_score"}
    with warnings.catch_warnings(action="ignore"):  # some of these logs have too few clicks
        found = bb.evaluate(
            table, log, context=["position", "user_feature_0"], actions=range(items), **names
        ).summary()["value"]
    assert found["ips"] == pytest.approx(weight @ log["click"] / len(log), rel=1e-12)
    assert found["snips"] == pytest.approx(weight @ log["click"] / weight.sum(), rel=1e-12)


def test_a_log_without_propensities_trains_but_ips_refuses_it(log):
    bare = log.drop(columns="propensity")
    assert bb.Agent(bb.Greedy(), ACTIONS, seed=0).fit(bare, context=["u", "v"]).stats[
        "fitted"
    ] == len(log)
    for table in (bare, bare.assign(propensity=np.nan)):
        with pytest.raises(ValueError, match=r"no propensities.*IPS"):
            bb.evaluate("a", table)
    direct = bb.evaluate("a", bare, estimators=["direct"])
    assert direct.value == bb.evaluate("a", log).summary().loc["direct", "value"]


def test_an_agent_is_scored_only_on_rows_that_it_has_not_learned(log):
    agent = bb.Agent(bb.Greedy(), ACTIONS, seed=0).fit(log[:1000], context=["u", "v"])
    with pytest.raises(ValueError, match="learned from 1,000 of the 2,000"):
        bb.evaluate(agent, log)
    before, held = agent.stats, bb.evaluate(agent, log[1000:])
    assert agent.stats == before
    for same in (bb.evaluate(agent, log, skip=0.5), bb.evaluate(bb.Greedy(), log)):
        pd.testing.assert_frame_equal(same.summary(), held.summary())
    x = contexts(log[1000:])
    chosen = [list(ACTIONS).index(d.action) for d in agent.decide_batch(log[1000:][["u", "v"]])]
    assert_near(held, values(x)[np.arange(1000), chosen].mean())


def test_an_agents_own_log_with_masks():
    rng = np.random.default_rng(0)
    agent = bb.Agent(bb.Uniform(), ["a", "b", "c"], seed=0, propensities=True)
    for allowed in (["a", "b"], None):
        made = agent.decide_batch(300, allowed=allowed)
        rewards = [{"a": 0, "b": 1, "c": 5}[d.action] + rng.normal() for d in made]
        agent.observe_batch(made, taken=[d.action for d in made], reward=rewards)
    result = bb.evaluate(bb.Uniform(), agent.log())
    assert result.overlap == pytest.approx(1)
    assert result.summary().loc["ips", "value"] == pytest.approx(agent.log()["reward"].mean())
    with pytest.raises(ValueError, match="allowed in decision 0 a total probability of 0"):
        bb.evaluate("c", agent.log())
    with pytest.raises(ValueError, match="has learned from 600"):
        bb.evaluate(agent, agent.log())


def test_an_agents_default_reward_fills_blanks_and_retired_actions_are_not_proposed():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"proposed": rng.integers(2, size=2000), "propensity": 0.5})
    log["reward"] = np.where(rng.random(2000) < 0.1 + 0.3 * log["proposed"], 1, np.nan)
    agent = bb.Agent(bb.Uniform(), [0, 1], reward_window=60, default_reward=0)
    assert_near(bb.evaluate(agent, log), 0.25)
    agent.retire_action(0)
    assert_near(bb.evaluate(agent, log), 0.4)


def test_candidates():
    rng = np.random.default_rng(0)
    offers = rng.uniform(-1, 1, (1500, 3, 2))
    agent = bb.Agent(bb.Uniform(), seed=0, propensities=True)
    made = agent.decide_batch(candidates=offers)
    blocked = rng.random(1500) < 0.2
    mean = offers[np.arange(1500), [d.action for d in made], 0] * ~blocked
    reward = np.where(rng.random(1500) < 0.3, np.nan, mean + rng.normal(0, 0.3, 1500))
    taken = [bb.BLOCKED if b else d.action for d, b in zip(made, blocked, strict=True)]
    agent.observe_batch(made, taken=taken, reward=reward)
    best = np.eye(3)[offers[..., 0].argmax(axis=1)]
    result = bb.evaluate(best, agent.log())
    assert_near(result, 0.8 * 0.5, result.estimates)  # the best of three uniforms averages 0.5
    stored = agent.log().drop(columns="candidates")
    learned = bb.evaluate(bb.Greedy(), stored, candidates=agent.candidate_log())
    assert learned.decisions == 750
    assert_near(learned, 0.8 * 0.5)


def test_paired_differences(log):
    first, second = bb.evaluate("a", log), bb.evaluate("b", log)
    gap = first.summary(baseline=second).loc["doubly_robust"]
    truth = true_value(lambda x: np.array([1, -1, 0]))
    assert gap["value"] == pytest.approx(first.value - second.value)
    assert abs(gap["value"] - truth) < 3 * gap["se"]
    assert (first.summary(baseline=first) == 0).all(axis=None)
    assert first.summary("logged")["value"].iloc[0] == first.value - first.logged.value
    with pytest.raises(ValueError, match="other decisions"):
        first.summary(baseline=bb.evaluate("b", log, skip=0.1))


def test_units_and_the_form_of_the_table_do_not_matter(log):
    expected = bb.evaluate(rule(contexts(log)), log).summary()
    named = pd.DataFrame(rule(contexts(log)), columns=ACTIONS)[["c", "a", "b"]]
    untidy = log.assign(
        proposed=log["proposed"].mask(log.index % 2 == 1, log["proposed"].str.upper())
    )
    saved = pd.read_csv(io.StringIO(untidy.to_csv(sep=";") + ";;;;;;\n"), sep=";")
    polars = pl.DataFrame(log.to_dict("list"))
    for table in (log[log.columns[::-1]], saved, polars, log.assign(u=1e9 + 1e4 * log["u"])):
        found = bb.evaluate(named, table, actions=ACTIONS).summary()
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4)
    cents = bb.evaluate(named, log.assign(reward=100 * log["reward"])).summary()
    pd.testing.assert_frame_equal(cents / 100, expected)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda t: t[(t["proposed"] != "b") | (t["u"] > 0.5)], "all but lacks"),
        (lambda t: t[t["proposed"] != "b"], "average 0.00"),
        (lambda t: t.assign(propensity=t["propensity"] / 2), "too small"),
        (lambda t: t[:100], "rewards in effect"),
        (lambda t: t.assign(reward=t["reward"].where(t["taken"] == t["proposed"])), "hardly ever"),
        (lambda t: t.assign(reward=0.0), "decide the intervals"),
    ],
)
def test_problems_are_reported(log, change, problem):
    with pytest.warns(UserWarning, match=problem):
        result = bb.evaluate("b", change(log), actions=ACTIONS)
    assert not result.ok
    assert problem in repr(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: bb.evaluate("z", t), "'z', which is not one of"),
        (lambda t: bb.evaluate(["a"] * 5, t), "5 rows for 2000"),
        (lambda t: bb.evaluate(np.full((2000, 2), 0.5), t), "2 columns for 3"),
        (lambda t: bb.evaluate(np.ones((2000, 3)), t), "total probability of 3"),
        (lambda t: bb.evaluate(t["taken"][::-1], t), "differ in their index"),
        (lambda t: bb.evaluate(bb.CompTS, t), "such as bb.CompTS"),
        (lambda t: bb.evaluate(len, t), "is the function"),
        (lambda t: bb.evaluate("a", t.assign(propensity=0)), "row 0, is 0"),
        (lambda t: bb.evaluate("a", t.assign(propensity=50)), "row 0, is 50"),
        (lambda t: bb.evaluate("a", t.assign(propensity="0,5")), "text '0,5'"),
        (lambda t: bb.evaluate("a", t.assign(p=t["propensity"]), propensity="p"), "be context"),
        (lambda t: bb.evaluate("a", t, propensity=2), "at most 1"),
        (lambda t: bb.evaluate("a", t.assign(reward=np.nan)), "has 0 rewards"),
        (lambda t: bb.evaluate("a", t[:0]), "no decisions"),
        (lambda t: bb.evaluate("a", t, skip=1), "skip must be"),
        (lambda t: bb.evaluate("a", t, estimators=["dr"]), "got 'dr'"),
        (lambda t: bb.evaluate("a", t, rewards="y"), "no argument rewards="),
        (lambda t: bb.evaluate(bb.Greedy(), t.drop(columns="taken")), "assume_complied"),
    ],
)
def test_bad_input(log, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(log)
