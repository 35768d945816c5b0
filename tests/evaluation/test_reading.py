"""Blanks, weights, clusters, segments and slates."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from evaluation.logged_world import make_log

import bayesbandits as bb
from benchmarks import known_logs

pytestmark = pytest.mark.filterwarnings("error:Do not trust")


def first(table):
    return table.iloc[0]


def holds(row, truth):
    return row["low"] < truth < row["high"]


@pytest.fixture(scope="module")
def purchases():
    """A pays 50 on 6% of its rounds and B 40 on 9%. The other rewards are blank."""
    rank = np.arange(20_000) // 2 % 100
    is_b = np.arange(20_000) % 2 == 1
    reward = np.where(rank < np.where(is_b, 9, 6), np.where(is_b, 40.0, 50.0), np.nan)
    return pd.DataFrame({"proposed": np.where(is_b, "B", "A"), "reward": reward, "propensity": 0.5})


@pytest.fixture(scope="module")
def clicks():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"plan": rng.choice(["free", "pro"], 50_000), "propensity": 0.5})
    return log.assign(proposed=rng.choice(["a", "b"], 50_000), reward=rng.random(50_000) < 0.02)


def test_blanks_that_mean_zero(purchases):
    a, b = (bb.evaluate(name, purchases, default_reward=0) for name in "AB")
    np.testing.assert_allclose(b.summary(baseline=a)["value"], 0.6, atol=1e-3)
    with pytest.warns(UserWarning, match="blank and none is 0.*default_reward=0"):
        assert not bb.evaluate("B", purchases).ok


def test_rewards_that_are_mostly_missing_need_not_be_zeros():
    log = make_log(0, n=4000, missing=False)
    log["reward"] = log["reward"].where(log.index % 4 == 0)
    assert bb.evaluate("a", log.assign(reward=log["reward"] - 2)).ok  # they straddle 0
    assert bb.evaluate("a", log, default_reward=np.nan).ok
    with pytest.warns(UserWarning, match="none is 0"):
        bb.evaluate("a", log.assign(reward=log["reward"].abs()))


def test_both_sides_of_a_comparison_read_blanks_alike(purchases):
    agent = bb.Agent(bb.Uniform(), ["A", "B"], reward_window=60, default_reward=0)
    mixed = bb.evaluate(agent, purchases)
    with warnings.catch_warnings(action="ignore"):
        as_missing = bb.evaluate("A", purchases)
    for one, other in [(mixed, as_missing), (as_missing, mixed)]:
        with pytest.raises(ValueError, match="same default_reward="):
            one.summary(baseline=other)
    gap = mixed.summary(baseline=bb.evaluate("A", purchases, default_reward=0))
    assert first(gap)["value"] == pytest.approx(0.3, abs=1e-3)


def test_a_policy_learns_from_the_blanks_as_they_are_scored(purchases):
    log = purchases.assign(taken=purchases["proposed"])
    found = bb.evaluate(bb.Greedy(), log, default_reward=0)
    assert found.value == pytest.approx(3.6, abs=1e-3)  # blanks as missing would favour A


@pytest.mark.filterwarnings("ignore:No reward so far")
def test_decisions_whose_window_is_open_are_not_zeros():
    now, rng = [0.0], np.random.default_rng(0)
    agent = bb.Agent(
        bb.Uniform(), ["a", "b"], seed=0, propensities=True, reward_window=10, clock=lambda: now[0]
    )
    made = agent.decide_batch(1000)
    bought = [d for d in made if rng.random() < 0.3]
    agent.observe_batch(bought, taken=[d.action for d in bought], reward=[1] * len(bought))
    now[0] = 20.0
    agent.decide_batch(1000)
    for log in (agent.log(), agent.log()[::-1]):
        result = bb.evaluate(bb.Uniform(), log, default_reward=0)
        assert (result.decisions, result.still_open) == (1000, 1000)
        assert result.logged.value == pytest.approx(len(bought) / 1000)


def test_all_clicks_and_a_tenth_of_the_rest(clicks):
    kept = clicks[clicks["reward"] | (clicks.index % 10 == 0)]
    kept = kept.assign(count=np.where(kept["reward"], 1, 10))
    found, whole = bb.evaluate("a", kept, weight="count"), bb.evaluate("a", clicks)
    np.testing.assert_allclose(found.summary()["value"], 0.02, atol=2e-3)
    assert 1 < first(found.summary())["se"] / first(whole.summary())["se"] < 1.3
    tenth = bb.evaluate("a", kept.assign(count=kept["count"] / 10), weight="count")
    pd.testing.assert_frame_equal(tenth.summary(), found.summary())


def test_weights_count_when_rewards_are_missing_too():
    log = make_log(3, n=30_000)
    low = ~(log["reward"] > 2)
    kept = log.assign(count=1 + 4 * low)[~low | (log.index % 5 == 0)]
    found = first(bb.evaluate("a", kept, weight="count").summary())
    assert holds(found, bb.evaluate("a", log).value)
    assert found["se"] < 0.05


def test_a_policy_learns_and_is_scored_by_the_weights():
    """By its rows "a" looks the better, but each of its zeros stands for ten."""
    rows = [("a", 1, 1), ("a", 1, 1), ("a", 0, 10), ("b", 1, 4), ("b", 0, 8)] * 200
    log = pd.DataFrame(rows, columns=["proposed", "reward", "row_weight"]).assign(propensity=0.5)
    found = bb.evaluate(bb.Greedy(), log, assume_complied=True)
    assert found.value == pytest.approx(1 / 3, abs=0.01)


def test_a_tally_gives_what_its_rows_would(clicks):
    tally = clicks.value_counts().reset_index()
    found, whole = bb.evaluate("a", tally, weight="count"), bb.evaluate("a", clicks)
    assert len(tally) == 8
    pd.testing.assert_frame_equal(found.summary(), whole.summary(), rtol=0.01)


def test_users_who_recur():
    log = known_logs.regulars(0)
    found = bb.evaluate("b", log, cluster="user").summary().loc["ips"]
    terms = 2 * log["reward"] * (log["proposed"] == "b")
    sums = (terms - terms.mean()).groupby(log["user"]).sum()
    assert found["se"] == pytest.approx(sums.std() * len(sums) ** 0.5 / len(log))
    named = log.assign(user="u" + log["user"].astype(str))
    for table in (named, pl.DataFrame(named.to_dict("list"))):  # ids are not taken for context
        same = bb.evaluate("b", table, cluster="user").summary().loc["ips"]
        pd.testing.assert_series_equal(same, found)
    with pytest.warns(UserWarning, match="Only 4 clusters"):
        bb.evaluate("b", log.assign(user=log.index % 4), cluster="user")
    with pytest.raises(ValueError, match="another cluster="):
        bb.evaluate("b", log, cluster="user").summary(baseline=bb.evaluate("a", log))


def test_segments_are_evaluations_of_their_rows():
    log = make_log(0)
    log["plan"] = np.where(log["u"] > 0, "pro", "free")
    untidy = log.assign(plan=log["plan"].mask(log.index > 1000, log["plan"].str.upper() + " "))
    a, b = (bb.evaluate(name, untidy, by="plan") for name in "ab")
    assert a.value == bb.evaluate("a", log).value
    gaps = a.summary(baseline=b)
    assert gaps.index.names == ["plan", "estimator"]
    for plan, rows in log.groupby("plan"):
        alone = bb.evaluate("a", rows).summary(baseline=bb.evaluate("b", rows))
        pd.testing.assert_frame_equal(gaps.loc[plan], alone)
    assert len(bb.evaluate("a", log, by="u").segments) == 4  # quartiles
    with pytest.raises(ValueError, match="by='plan' too"):
        a.summary(baseline=bb.evaluate("b", log))
    with pytest.warns(UserWarning, match="Where plan is 'rare': There are only"):
        rare = bb.evaluate("a", log.assign(plan=log["plan"].mask(log.index < 3, "rare")), by="plan")
    assert rare.summary().loc["rare"].isna().all(axis=None)


def test_a_column_written_after_deciding_is_noticed():
    log = make_log(0, n=6000)
    log["rule"] = np.where(log["taken"] == log["proposed"], "none", "cap")
    with pytest.warns(UserWarning, match="'rule=.*filled in after deciding"):
        bb.evaluate("b", log)
    assert bb.evaluate("b", log, reason="rule").ok


def test_anytime_intervals_are_wider_but_not_twice():
    result = bb.evaluate(0, known_logs.a_a_test(0, floor=0.1))
    fixed, anytime = (first(result.summary(anytime=flag)) for flag in (False, True))
    assert 1.4 < (anytime["high"] - anytime["low"]) / (fixed["high"] - fixed["low"]) < 2


def test_an_arm_that_a_learner_dropped_after_bad_luck_raises_no_alarm():
    """Both pay on 20% of rounds, but the first 25 of "b" happened not to."""
    proposed = ["a", "b"] * 25 + ["a"] * 1950
    reward = [(row % 5 == 0) * (arm == "a") for row, arm in enumerate(proposed)]
    log = {"proposed": proposed, "reward": reward, "propensity": [0.5] * 50 + [0.9999] * 1950}
    with pytest.warns(UserWarning, match="all but lacks"):
        b = bb.evaluate("b", log)
    gap = first(b.summary(baseline=bb.evaluate("a", log), anytime=True))
    assert holds(gap, 0)
    assert first(b.summary())["high"] > 0.1


def test_intervals_hold_on_rare_heavy_baskets():
    logs = (known_logs.baskets(seed) for seed in range(100))
    rows = [first(bb.evaluate("a", log, estimators="doubly_robust").summary()) for log in logs]
    assert np.mean([holds(row, known_logs.BASKET) for row in rows]) >= 0.9


class TestSlates:
    """Four items, two slots. The second is seen half the time, and never beside item "b"."""

    PAY = pd.Series({"a": 0.8, "b": 0.4, "c": 0.2, "d": 0.0})

    @pytest.fixture(scope="class")
    @classmethod
    def log(cls):
        agent = bb.Agent(bb.Uniform(), list("abcd"), seed=0, propensities=True)
        rng = np.random.default_rng(0)
        for _ in range(1200):
            top, below = agent.decide_top(2)
            means = [cls.PAY[top.action] * (below.action != "b"), cls.PAY[below.action] / 2]
            rewards = rng.normal(means, 0.1)
            agent.observe_batch([top, below], taken=[top.action, below.action], reward=rewards)
        return agent.log()

    def test_a_ranking_is_worth_what_its_whole_slate_pays(self, log):
        bare = log.drop(columns=["slate", "slot"], errors="ignore")
        marked = bare.assign(slate=log.index // 2, slot=1 + log.index % 2)
        saved = pd.read_csv(io.StringIO(bare.to_csv(index=False)))
        shuffled = (table.sample(frac=1, random_state=0) for table in (bare, marked))
        for table in (log, saved, *shuffled):
            for ranking, truth in [("ac", 0.45), ("ab", 0.1), ("ca", 0.3)]:
                result = bb.evaluate(list(ranking), table)
                assert result.summary()["value"].iloc[:2].tolist() == pytest.approx(
                    [truth] * 2, abs=0.05
                )
                assert result.effective_sample_size == pytest.approx(100, rel=0.3)

    def test_an_agent_cannot_use_its_favourite_twice(self, log):
        taught = pd.DataFrame({"proposed": list("abcd") * 20, "reward": [3, 0, 2, 1] * 20})
        agent = bb.Agent(bb.Greedy(), list("abcd"), assume_complied=True).fit(taught)
        found = bb.evaluate(agent, log.assign(slate=log.index // 2, slot=log.index % 2)[1:])
        pd.testing.assert_frame_equal(found.summary(), bb.evaluate(["a", "c"], log[2:]).summary())

    def test_what_cannot_be_scored(self, log):
        with pytest.warns(UserWarning, match="slates in effect"):
            bb.evaluate(["a", "c"], log[:400])
        with pytest.raises(ValueError, match="an action for each slot"):
            bb.evaluate("a", log)
        with pytest.raises(ValueError, match="slates of log lack a slot"):
            bb.evaluate(["a", "c"], log.assign(slate=log.index // 2, slot=log.index % 2)[::3])
        with pytest.raises(ValueError, match="log holds slates"):
            bb.envs.replay(log)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "u"}, r"'u', row 2, is -0.5"),
        ({"weight": "count"}, "no column 'count'"),
        ({"weight": np.ones(2000)}, "name of one column"),
        ({"cluster": "user"}, "no column 'user'"),
        ({"by": "taken"}, "not known before deciding"),
        ({"by": ["u", "v"]}, "name of one column"),
        ({"default_reward": "0"}, "default_reward must be a finite number"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bb.evaluate("a", make_log(0), **options)
