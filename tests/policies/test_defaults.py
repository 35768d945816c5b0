"""The default policies in worlds that are rare, curved, wild or changing."""

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb

ABC = ["a", "b", "c"]
BOTH = pytest.mark.parametrize("policy", [bb.CompTS(), bb.CompUCB()], ids=repr)


def play(agent, rounds, world, rng):
    """The proposals, where `world(t, x, action)` gives what is taken and the reward."""
    proposals = []
    for t in range(rounds):
        context = {"x": rng.normal()}
        decision = agent.decide(context)
        taken, reward = world(t, context["x"], ABC.index(decision.action))
        agent.observe(decision, taken=bb.BLOCKED if taken is None else ABC[taken], reward=reward)
        proposals.append(ABC.index(decision.action))
    return np.array(proposals)


def logged(x, actions, reward, taken=None, **options):
    """A default agent that has learned a log."""
    actions = np.array(ABC)[actions]
    log = {"x": x, "proposed": actions, "taken": actions if taken is None else taken}
    agent = bb.Agent(bb.CompTS(**options), ABC, seed=0)
    return agent.fit(pd.DataFrame(log | {"reward": reward}), context=["x"])


def test_the_likelihood_follows_the_rewards():
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=3000), rng.integers(3, size=3000)
    agent = logged(x, actions, 1.0 * (rng.random(3000) < 0.005))
    assert "0 or 1" in agent.posterior()["a"].explanation
    assert (agent.predict({"x": 3.0}).filter(like="value") > 0).all(axis=None)
    decision = agent.decide({"x": 0.0})
    agent.observe(decision, taken=decision.action, reward=25.0)
    play(agent, 64, lambda t, x, a: (a, 0.0), rng)
    assert "mostly 0" in agent.posterior()["a"].explanation
    assert "amount_intercept" in agent.weights().loc["a"].index
    assert "any number" in logged(x, actions, x).posterior()["a"].explanation


def test_a_common_curve_is_learned_once_and_a_new_action_starts_from_it():
    rng = np.random.default_rng(1)
    x, actions = rng.normal(size=600), rng.integers(2, size=600)
    agent = logged(x, actions, 100 + 10 * x**2 + 3 * x + rng.normal(size=600))
    for point in (-1.0, 0.0, 1.5):
        untried = agent.predict({"x": point}).loc["c"]
        assert untried.value == pytest.approx(100 + 10 * point**2 + 3 * point, abs=1.5)
        assert untried.value_high - untried.value_low > 1
    slope = np.polyfit(x, 10 * x**2 + 3 * x, 1)[0]
    assert agent.weights().loc[("a", "x"), "mean"] == pytest.approx(slope, abs=0.3)


def test_a_rule_on_a_band_of_one_action_is_learned():
    rng = np.random.default_rng(2)
    x, actions = rng.normal(size=1500), rng.integers(3, size=1500)
    taken = np.array(ABC)[np.where((actions == 2) & (abs(x) < 0.6), 0, actions)]
    agent = logged(x, actions, rng.normal(size=1500), taken)
    found = np.array([agent.predict({"x": point}).compliance for point in (-1.2, 0.0, 1.2)])
    np.testing.assert_allclose(found, [[1, 1, 1], [1, 1, 0], [1, 1, 1]], atol=0.08)


@pytest.mark.parametrize("wild", ["reward", "feature"])
def test_one_typo_does_no_lasting_harm_and_is_named(wild):
    rng, agent = np.random.default_rng(3), bb.Agent(bb.CompTS(), ABC, seed=0)

    def world(t, x, a):
        return a, [1 + x, 1 - x, 0.5][a] + 0.3 * rng.normal()

    play(agent, 300, world, rng)
    decision = agent.decide({"x": 9999.0 if wild == "feature" else 1.0}, allowed=["b"], id="typo")
    agent.observe(decision, taken="b", reward=1e4 if wild == "reward" else 1.0)
    play(agent, 500, world, rng)
    log = agent.log()[-300:]
    assert (log.proposed == np.where(log.x > 0, "a", "b")).mean() > 0.95
    assert "'typo'" in str(bb.diagnose(agent, reference=False))


def test_a_column_that_starts_to_vary_after_a_fold():
    rng = np.random.default_rng(4)
    year = np.where(np.arange(9000) < 6000, 2026.0, 2027.0)
    actions = rng.integers(3, size=9000)
    agent = logged(
        year, actions, (year - 2026) * (actions == 1) + rng.normal(size=9000), history=4000
    )
    assert agent.posterior()["b"].folded.weight > 0
    found = agent.predict({"x": 2027.0}).value
    np.testing.assert_allclose(found, [0, 1, 0], atol=0.1)


@pytest.mark.parametrize("half_life", [50, None])
def test_rewards_that_jump_to_another_scale(half_life):
    rng, agent = np.random.default_rng(5), bb.Agent(bb.CompTS(half_life=half_life), ABC, seed=0)

    def world(t, x, a):
        return a, ([1, 0, 0] if t < 2500 else [20, 21, 22])[a] + 0.3 * rng.normal()

    assert (play(agent, 3500, world, rng)[-500:] == 2).mean() >= 0.9


@pytest.mark.parametrize(
    "policy", [bb.CompTS(), pytest.param(bb.CompUCB(), marks=pytest.mark.slow)]
)
def test_a_stock_out_is_noticed_within_100_rounds_and_so_is_the_restock(policy):
    rng, agent = np.random.default_rng(6), bb.Agent(policy, ABC, seed=0)

    def world(t, x, a):
        taken = 0 if a == 2 and 3000 <= t < 4000 else a
        return taken, float(rng.random() < [0.05, 0.2, 0.4][taken])

    best = play(agent, 16_000, world, rng) == 2
    assert best[2500:3000].mean() > 0.9
    assert best[3100:4000].mean() < 0.1
    assert best[-500:].mean() > 0.9
    start, stop = agent.changes.itertuples(index=False)
    assert (start.model, start.action, stop.action) == ("compliance", "c", "c")
    assert abs(start.round - 3000) < 10
    assert "the compliance of c went from 1 to 0" in " ".join(bb.audit(agent).findings)
    assert (start.before, start.after, stop.after) == pytest.approx((1, 0, 1), abs=0.05)


@pytest.mark.parametrize("abrupt", [True, False])
def test_a_falling_base_rate_is_not_blamed_on_the_action_in_favour(abrupt):
    rng, share = np.random.default_rng(7), np.linspace(0, 1, 60_000)
    share = share.round() if abrupt else share
    actions = (rng.random(60_000) < 0.1 + 0.8 * share).astype(int)
    reward = 1.0 * (rng.random(60_000) < 0.2 - 0.15 * share + 0.02 * actions)
    agent = logged(rng.normal(size=60_000), actions, reward)
    found = agent.predict({"x": 0.0}, allowed=["a", "b"])
    assert found.value["b"] - found.value["a"] == pytest.approx(0.02, abs=0.012)
    assert found.value["b"] == pytest.approx(0.07, abs=0.012)
    assert found.p_best["b"] > 0.95


def test_feedback_that_comes_sorted_is_no_change():
    rng, agent = np.random.default_rng(8), bb.Agent(bb.CompTS(), ABC, seed=0)
    decisions = [agent.decide({"x": x}) for x in rng.normal(size=1500)]
    clicks = rng.random(1500) < 0.2
    for i in np.argsort(clicks, kind="stable"):
        agent.observe(decisions[i], taken=decisions[i].action, reward=float(clicks[i]))
    assert agent.refit().changes.empty
    np.testing.assert_allclose(agent.predict({"x": 0.0}).value, 0.2, atol=0.06)


@BOTH
@pytest.mark.parametrize("replacement", [1, None], ids=["named", "blocked"])
def test_overrides_without_rewards_do_not_hang_on_a_bad_action(policy, replacement):
    rng, agent = np.random.default_rng(9), bb.Agent(policy, ABC, seed=0)

    def world(t, x, a):
        is_overridden = a == 0 and rng.random() < 0.1
        return (replacement, None) if is_overridden else (a, [10, 9, -50][a] + rng.normal())

    assert (play(agent, 2000, world, rng)[-500:] == 0).mean() > 0.95


@BOTH
def test_an_action_that_is_always_blocked_in_silence_is_not_sought(policy):
    rng, agent = np.random.default_rng(10), bb.Agent(policy, ABC, seed=0)
    proposals = play(agent, 1500, lambda t, x, a: (a, a + rng.normal()) if a else (None, None), rng)
    assert (proposals[-500:] == 2).mean() > 0.95


def test_a_true_heavy_tail_is_learned_whole():
    rng = np.random.default_rng(11)
    actions = rng.integers(3, size=3000)
    reward = np.where(actions == 1, 50.0 * (rng.random(3000) < 0.05), 1) + rng.normal(0, 0.3, 3000)
    agent = logged(rng.normal(size=3000), actions, reward)
    found = agent.predict({"x": 0.0})
    assert found.value["b"] == pytest.approx(reward[actions == 1].mean(), abs=0.3)
    assert found.p_best["b"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("policy", [bb.CompTS, bb.CompUCB])
def test_candidates_can_ask_for_a_curve(policy):
    rng, doses = np.random.default_rng(12), np.linspace(0, 1, 7)[:, None]
    agent = bb.Agent(policy(reward=bb.models.auto(smooth=True)), seed=0)
    for _ in range(600):
        decision = agent.decide(candidates=doses)
        taken = 0 if rng.random() < 0.1 else decision.action
        agent.observe(
            decision, taken=taken, reward=rng.normal(-8 * (doses[taken, 0] - 0.5) ** 2, 0.2)
        )
    assert (agent.log().proposed[-100:] == 3).mean() > 0.8
    assert agent.posterior().quantile([[0.5]], 0.5) == pytest.approx(0, abs=0.05)


@pytest.mark.slow
def test_candidates_value_a_silent_override_at_its_stand_ins():
    env = bb.envs.complied_only(bb.envs.synthetic())
    regret = bb.simulate(env, bb.CompUCB(), 20_000, 100).data["regret"].values[0]
    worst = regret[np.argsort(regret[:, -1])[-10:]].mean(0)
    assert worst[-1] < min(1000, 1.5 * worst[9_999])


def chances(agent, x):
    """How often "b" is proposed at x in place of "a", and its chance of being the better."""
    batch = agent.decide_batch({"x": [x] * 1000}, allowed=["a", "b"])
    return np.mean(batch.actions == "b"), agent.predict({"x": x}, allowed=["a", "b"]).p_best["b"]


def test_slopes_are_explored_only_as_far_as_an_action_has_been_neglected():
    rng, found = np.random.default_rng(13), {}
    for count in (2000, 20):
        x, actions = rng.normal(size=2000 + count), np.repeat([0, 1], [2000, count])
        agent = logged(x, actions, 0.5 * x * actions + rng.normal(size=len(x)))
        grid = np.linspace(-3, 1, 400)
        best = agent.predict({"x": grid}, allowed=["a", "b"]).p_best[:, "b"].to_numpy()
        found[count] = chances(agent, grid[np.abs(best - 0.2).argmin()])
    assert found[2000][0] < found[2000][1] - 0.03
    assert found[20][0] == pytest.approx(found[20][1], abs=0.03)


@pytest.mark.parametrize(("count", "expected"), [(10, "b"), (1000, "a")])
def test_compucb_is_hopeful_of_an_action_only_while_it_has_had_few_rows(count, expected):
    actions = np.repeat([0, 1], [1000, count])
    reward = np.resize([1.0, -1.0], 1000 + count) - actions * 1.2 / count**0.5
    log = {"x": 0 * reward, "proposed": np.array(ABC)[actions], "reward": reward}
    agent = bb.Agent(bb.CompUCB(), ABC, seed=0, assume_complied=True).fit(log, context=["x"])
    assert agent.decide({"x": 0.0}, allowed=["a", "b"]).action == expected
