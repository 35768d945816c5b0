import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special

import bayesbandits as bb

ACTIONS = ["a", "b"]
LINEAR = bb.LinTS(reward=bb.models.linear())
SLOPES = {"a": 1.0, "b": -1.0}


def play(policy, rounds=400, seed=0, confounding=0.0, turns_at=np.inf):
    """An override swaps the action, more often as x[1] grows, and adds `confounding`."""
    agent, rng = bb.Agent(policy, ACTIONS, seed=seed), np.random.default_rng(seed)
    for t, x in enumerate(rng.normal(size=(rounds, 2))):
        decision = agent.decide(x)
        overridden = rng.random() < special.expit(x[1] / 2 - 1)
        taken = ACTIONS[ACTIONS.index(decision.action) ^ overridden]
        reward = SLOPES[taken] * (x[0] + (t >= turns_at)) + confounding * overridden
        agent.observe(decision, taken=taken, reward=reward + rng.normal())
    return agent


def check(report, name):
    return next(check for check in report.checks if check.name.startswith(name))


@pytest.fixture(scope="module")
def healthy():
    return play(bb.CompTS())


def test_a_healthy_agent_passes_every_check(healthy):
    report = bb.diagnose(healthy)
    assert report.ok
    assert set(report.numbers["status"]) == {"ok"}
    assert (report.safe_to_decide, report.safe_to_quote) == (True, True)
    assert list(report.by_action("compliance").index) == ACTIONS
    assert list(report.to_arviz("compliance")["posterior"]["action"].values) == ACTIONS
    assert len(report.plot().axes) == 10
    plt.close("all")


def test_the_held_chances_are_the_agents_own(healthy):
    last = healthy.log().iloc[-1][["x0", "x1"]].to_numpy(float)
    chances = bb.diagnose(healthy, reference=False).chances
    np.testing.assert_allclose(chances[0, -1], healthy.predict(last)["p_best"], atol=0.03)


def test_diagnosing_changes_no_decision():
    looked_at, twin = play(bb.CompTS(), 100), play(bb.CompTS(), 100)
    bb.diagnose(looked_at, reference=False)
    contexts = np.zeros((50, 2))
    assert [looked_at.decide(x).action for x in contexts] == [
        twin.decide(x).action for x in contexts
    ]


def test_the_posteriors_of_named_actions(healthy):
    report = bb.diagnose(healthy.posterior("compliance"))
    assert report.ok
    assert "Every action passes" in str(report)


def test_confounding_is_a_note_by_default_and_a_fault_when_the_taken_action_is_credited():
    safe = bb.diagnose(play(bb.CompTS(), confounding=-2.0), reference=False)
    assert check(safe, "overrides").status == "note"
    assert check(safe, "overrides").numbers["gap"] == pytest.approx(-2, abs=0.6)
    assert safe.ok
    misled = bb.diagnose(play(bb.LinTS(), confounding=-2.0))
    assert check(misled, "overrides").status == "fail"
    assert misled.faithful


def test_an_agent_fitted_on_a_log_needs_that_log_for_confounding():
    log = play(bb.CompTS(), confounding=-2.0).log().rename(columns={"reward": "spend"})
    agent = bb.Agent(bb.CompTS(), ACTIONS).fit(log, context=["x0", "x1"], reward="spend")
    without = bb.diagnose(agent, reference=False)
    assert check(without, "overrides").status == "not checked"
    assert "log=log" in without.next_steps[0]
    assert without.faithful
    report = bb.diagnose(agent, reference=False, log=log, reward="spend")
    assert check(report, "overrides").status == "note"


def test_drift_fails_and_a_half_life_mends_it():
    report = bb.diagnose(play(bb.LinTS(), turns_at=200))
    assert check(report, "reward drift").status == "fail"
    assert report.safe_to_decide is False
    assert "half_life" in report.next_steps[0]
    assert bb.diagnose(play(bb.LinTS(half_life=60), turns_at=200)).ok


def two_actions(policy, reward, rounds=400, **settings):
    """`reward(x, action, rng)` may be None. Each decision's id and time are its number."""
    clock, rng = [0], np.random.default_rng(0)
    agent = bb.Agent(policy, ACTIONS, seed=0, clock=lambda: clock[0], **settings)
    for clock[0], x in enumerate(rng.normal(size=(rounds, 2))):
        decision = agent.decide(x, id=f"d{clock[0]}")
        agent.observe(decision, taken=decision.action, reward=reward(x, decision.action, rng))
    return agent


@pytest.mark.filterwarnings("ignore:.*reward_window")
def test_only_clicks_fail_and_a_window_mends_it():
    def click(x, action, rng):
        return 1.0 if rng.random() < {"a": 0.02, "b": 0.1}[action] else None

    policy = bb.LinTS(reward=bb.models.logistic())
    report = bb.diagnose(two_actions(policy, click, rounds=1500), reference=False)
    assert check(report, "missing rewards").status == "fail"
    assert report.safe_to_decide is False
    assert any(
        "reward_window=" in step and "default_reward=0" in step for step in report.next_steps
    )
    mended = two_actions(policy, click, rounds=1500, reward_window=5, default_reward=0)
    assert "reward_window" not in str(bb.diagnose(mended, reference=False))
    assert mended.predict([0, 0])["value"]["b"] == pytest.approx(0.1, abs=0.03)


@pytest.mark.filterwarnings("ignore:.*reward_window")
@pytest.mark.parametrize(("kept", "statuses"), [(0.9, []), (0.5, ["note"]), (0.1, ["fail"])])
def test_positive_amounts_are_suspect_only_when_most_are_missing(kept, statuses):
    agent = two_actions(LINEAR, lambda x, a, rng: 9 + rng.normal() if rng.random() < kept else None)
    assert [c.status for c in bb.diagnose(agent).checks if "missing" in c.name] == statuses


def test_positive_amounts_that_are_on_their_way_are_no_fault():
    agent, rng = bb.Agent(LINEAR, ACTIONS, seed=0), np.random.default_rng(0)
    decisions = [agent.decide(x) for x in rng.normal(size=(1000, 2))]
    for decision in decisions[:100]:
        agent.observe(decision, taken=decision.action, reward=9 + rng.normal())
    assert bb.diagnose(agent).ok


def test_a_dominating_row_is_named_by_its_decision():
    typos = iter([0] * 123 + [1e4] + [0] * 400)
    report = bb.diagnose(two_actions(LINEAR, lambda x, a, rng: next(typos) + rng.normal()))
    assert check(report, "reward rows").status == "fail"
    assert "decision 'd123'" in report.next_steps[0]


@pytest.mark.parametrize(("lead", "is_safe"), [(40.0, True), (0.5, False)])
def test_a_missed_bend_spoils_decisions_only_if_actions_are_close(lead, is_safe):
    def reward(x, action, rng):
        return lead * (action == "a") + 1.5 * x[1] ** 2 + rng.normal()

    report = bb.diagnose(two_actions(LINEAR, reward))
    assert "x1" in check(report, "reward features").finding
    assert (report.safe_to_decide, report.safe_to_quote) == (is_safe, False)


def test_an_error_that_changes_no_decision_is_safe_to_decide_with():
    policy = bb.LinTS(
        reward=bb.models.linear(noise_scale=1.0), inference=bb.Tempered(bb.Laplace(), 0.7)
    )
    agent = two_actions(policy, lambda x, a, rng: 8 * (a == "a") + rng.normal())
    report = bb.diagnose(agent)
    assert (report.faithful, report.safe_to_decide, report.safe_to_quote) == (False, True, False)
    assert "about 0% of decisions" in report.verdict


@pytest.mark.slow
def test_a_skewed_posterior_of_a_chance_that_is_surely_near_1_is_no_fault():
    policy = bb.CompTS(compliance=bb.models.logistic(), inference={"compliance": bb.Laplace()})
    agent = two_actions(policy, lambda x, a, rng: SLOPES[a] * x[0] + rng.normal(), rounds=1000)
    assert bb.diagnose(agent.posterior("compliance"), reference=False).faithful is False
    assert bb.diagnose(agent, reference=False).ok


def test_agents_with_nothing_to_check():
    for agent in (bb.Agent(bb.CompTS(), ACTIONS), play(bb.Uniform(), 5)):
        report = bb.diagnose(agent)
        assert (report.ok, report.faithful, report.fits) == (False, None, None)
        with pytest.raises(ValueError, match="no posterior"):
            report.to_arviz()


@pytest.mark.slow
def test_an_overconfident_posterior_shows_in_the_action_probabilities():
    def distance(inference):
        agent = bb.Agent(
            bb.CompTS(inference={"compliance": inference}, override_value=0).plain(),
            ACTIONS,
            seed=0,
        )
        rng = np.random.default_rng(0)
        for x in rng.normal(size=(200, 2)):  # only compliance tells the actions apart
            decision = agent.decide(x, allowed=[rng.choice(ACTIONS)])
            taken = decision.action if rng.random() < 0.7 else bb.BLOCKED
            agent.observe(decision, taken=taken, reward=1 + 0.01 * rng.normal())
        return check(bb.diagnose(agent), "action probabilities")

    laplace, gram = distance(bb.Laplace()), distance(bb.Gram())
    assert (laplace.status, gram.status) == ("ok", "fail")
    assert gram.numbers["distance"] > 4 * laplace.numbers["distance"]


@pytest.mark.slow
@pytest.mark.parametrize("inference", [None, bb.HMC()], ids=["default", "HMC"])
def test_candidates_that_change_in_number(inference):
    agent = bb.Agent(bb.CompUCB(inference={"compliance": inference}), seed=0)
    rng = np.random.default_rng(0)
    for _ in range(400):
        candidates = rng.normal(size=(rng.integers(3, 8), 2))
        decision = agent.decide(candidates=candidates)
        taken = decision.action
        if rng.random() < special.expit(candidates[taken, 1] - 1):
            taken = (taken + 1) % len(candidates)
        agent.observe(decision, taken=taken, reward=candidates[taken, 0] + rng.normal())
    assert set(bb.diagnose(agent).numbers["status"]) == {"ok"}
    refitted = bb.Agent(bb.CompUCB()).fit(agent.log())
    assert set(bb.diagnose(refitted, log=agent.log()).numbers["status"]) == {"ok"}
