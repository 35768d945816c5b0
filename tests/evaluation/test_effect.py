import warnings

import numpy as np
import pytest

import bayesbandits as bb
from benchmarks import known_logs

pytestmark = pytest.mark.filterwarnings("error:Do not trust")


@pytest.fixture(scope="module")
def log():
    return known_logs.trial(0)[0]


def test_without_context_it_is_walds_ratio(log):
    whole = log.dropna().assign(took=lambda t: t["taken"] == "new")
    gaps = whole.groupby("proposed")[["reward", "took"]].mean().diff(-1).iloc[0]
    found = bb.effect(whole, "new", context=[], propensity=0.5)
    expected = [gaps["reward"], gaps["reward"] / gaps["took"]]
    assert found.summary()["value"].tolist() == pytest.approx(expected, rel=1e-3)
    assert found.compliers.value == pytest.approx(gaps["took"], rel=1e-3)


@pytest.mark.parametrize("always", [0, 0.15])
def test_it_finds_the_compliers_effect_where_comparing_by_taken_fails(always):
    log, truth = known_logs.trial(1, n=30_000, always=always)
    log.loc[::10, "taken"] = None
    complier = bb.effect(log, "new", baseline="old").summary().loc["complier"]
    assert abs(complier["value"] - truth) < 3 * complier["se"] < 0.15
    assert np.ptp(log.groupby("taken")["reward"].mean()) > truth + 0.5


def test_the_proposed_effect_is_the_difference_of_two_evaluations(log):
    new, old = (bb.evaluate(arm, log, estimators="doubly_robust") for arm in ("new", "old"))
    found = bb.effect(log, "new")
    for anytime in False, True:
        expected = new.summary(baseline=old, anytime=anytime).iloc[0]
        np.testing.assert_allclose(found.summary(anytime=anytime).loc["proposed"], expected)
    np.testing.assert_allclose(
        found.sensitivity().summary()["unsure"], new.sensitivity(old).summary()["unsure"], rtol=0.01
    )
    assert "only by changing what is taken" in repr(found)


def test_a_baseline_that_never_pays_is_no_problem(log):
    assert bb.effect(log.assign(reward=log["reward"] * (log["proposed"] == "new")), "new").ok


def test_when_none_comply_the_interval_is_unbounded():
    with pytest.warns(UserWarning, match="by only"):
        table = bb.effect(known_logs.trial(0, compliers=0)[0], "new").summary()
    assert table.loc["complier", ["low", "high"]].tolist() == [-np.inf, np.inf]
    assert np.isfinite(table.loc["proposed"]).all()


def test_a_proposal_that_leads_to_a_third_outcome_is_a_problem(log):
    lost = (log["proposed"] == "new") & (log.index % 5 == 0)
    with pytest.warns(UserWarning, match="neither of the two"):
        bb.effect(log.assign(taken=log["taken"].mask(lost, "other")), "new")
    assert bb.effect(log.assign(taken=log["taken"].mask(log.index % 5 == 0, bb.BLOCKED)), "new").ok


def test_an_agent_and_only_the_decisions_that_allowed_both():
    agent = bb.Agent(bb.Uniform(), ["a", "b", "c"], seed=0, propensities=True)
    rng = np.random.default_rng(0)
    for allowed, level in [(["a", "c"], 10), (None, 0)]:
        made = agent.decide_batch(600, allowed=allowed)
        rewards = [level + rng.normal(d.action == "a", 0.1) for d in made]
        agent.observe_batch(made, taken=[d.action for d in made], reward=rewards)
    found = bb.effect(agent, "a", "b")
    assert found.decisions == 600
    assert found.summary()["value"].tolist() == pytest.approx([1, 1], abs=0.03)
    with pytest.raises(ValueError, match="as baseline="):
        bb.effect(agent, "a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: bb.effect(t, "newer"), "action must be one of"),
        (lambda t: bb.effect(t, "new", "new"), "two of the actions"),
        (lambda t: bb.effect(t.drop(columns="propensity"), "new"), "no propensities"),
        (lambda t: bb.effect(t.drop(columns="taken"), "new"), "assume_complied"),
        (lambda t: bb.effect(t.assign(taken=None), "new"), "in only 0 decisions"),
    ],
)
def test_bad_input(log, call, message):
    with pytest.raises(ValueError, match=message):
        call(log)


@pytest.mark.slow
@pytest.mark.parametrize("compliers", [0.6, 0.02])
def test_intervals_cover_in_300_logs(compliers):
    covered = []
    for seed in range(300):
        log, truth = known_logs.trial(seed, compliers=compliers)
        with warnings.catch_warnings(action="ignore"):
            row = bb.effect(log, "new").summary().loc["complier"]
        covered.append(row["low"] < truth < row["high"])
    assert 0.92 < np.mean(covered) < 0.99
