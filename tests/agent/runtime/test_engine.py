"""The numeric half of the agent: interrupts, spare slots, shared code and rows taken back."""

import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from agent.helpers import jax_settings_kept
from truth import moments, ridge

import bayesbandits as bb
from bayesbandits.agent.runtime import snapshot
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.agent.runtime.growth import grown, rewritten
from bayesbandits.data.space import Space
from bayesbandits.online.events import Event

RIDGE = bb.models.linear(2, 1, intercept=False)
PLAIN = {"reward": bb.models.linear(), "compliance": bb.models.logistic()}


def event(x, reward, action=0, weight=1.0):
    return Event(x, x, x, action, action, 1.0, reward, weight, weight)


class Compilations(list):
    def __enter__(self):
        jax.monitoring.register_event_duration_secs_listener(self.listen)
        return self

    def __exit__(self, *_):
        jax.monitoring.unregister_event_duration_listener(self.listen)

    def listen(self, name, *_, **details):
        if name.endswith("jaxpr_to_mlir_module_duration"):
            self.append(details)


@jax_settings_kept()
def test_an_interrupt_at_any_line_loses_nothing():
    """The factors of 30 features × 5 actions are large enough to be updated in place."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400, 30)), rng.normal(size=400)
    engine = Engine(bb.LinTS(reward=RIDGE, history=64), Space.numbered(30, 5), 0)
    lines = [0]

    def interrupt(frame, kind, _):
        if "bayesbandits" not in frame.f_code.co_filename:
            return None
        lines[0] -= kind == "line"
        if lines[0] == 0 and kind == "line":
            raise KeyboardInterrupt
        return interrupt

    interrupts = 0
    for t in range(400):
        engine.learn(event(x[t], y[t]))
        if t % 3:
            lines[0] = int(rng.integers(1, rng.choice([30, 400]))) * (t > 150)
            sys.settrace(interrupt)
            try:
                engine.choose(x[t])
            except KeyboardInterrupt:
                interrupts += 1
            finally:
                sys.settrace(None)
    assert interrupts > 40
    expected = ridge(x, y, 2, 1)[0]
    np.testing.assert_allclose(moments(engine.posterior("reward"), np.eye(30))[0], expected, 1e-7)
    engine.refit()
    np.testing.assert_allclose(moments(engine.posterior("reward"), np.eye(30))[0], expected, 1e-7)


def test_staged_events_are_unseen_and_rows_can_be_taken_back_or_rewritten():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(50, 2)), rng.normal(size=50)
    engine = Engine(bb.LinTS(reward=RIDGE), Space.numbered(2, 1), 0)
    for row, reward in zip(x, y, strict=True):
        engine.learn(event(row, reward))
    engine.stage(event(x[0], 100.0))
    other = engine.copy()
    other.learn(event(x[7], y[7], weight=-1.0))
    other.refit()
    for one, rows, rewards in [
        (engine, x, y),
        (other, np.delete(x, 7, 0), np.delete(y, 7)),
        (rewritten(engine, lambda x: 2 * x), 2 * x, y),
    ]:
        found = moments(one.posterior("reward"), np.eye(2))[0]
        np.testing.assert_allclose(found, ridge(rows, rewards, 2, 1)[0])


def test_names_never_compile_and_new_actions_seldom_do():
    def run(column):
        agent = bb.Agent(bb.LinTS(reward=bb.models.linear({column: 1.0})), ["a", "b"], seed=0)
        for t in range(6):
            decision = agent.decide({column: t})
            agent.observe(decision, taken=decision.action, reward=t % 2)
        return agent

    assert "age" in run("age").weights().loc["a"].index
    with Compilations() as compiled:
        agent = run("income")
    assert not compiled
    assert "income" in agent.weights().loc["a"].index
    cores = set()
    engine = Engine(bb.LinTS(), Space.numbered(1, 2), 0)
    for count in range(3, 31):
        engine = grown(engine, Space.numbered(1, count), np.array, True)
        cores.add(engine.core)
        assert engine.choose(np.ones(1)) < count
    assert len(cores) == 2


def test_the_agents_draws_are_not_those_of_the_same_seed_in_numpy():
    agent, own = bb.Agent(bb.Uniform(), [0, 1], seed=0, propensities=True), np.random.default_rng(0)
    chosen = np.array([agent.decide().action for _ in range(400)])
    assert abs(np.corrcoef(chosen, own.random(400))[0, 1]) < 0.15


def test_beliefs_are_a_cache():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(90, 2)), rng.normal(size=90)
    engine, resumed = (Engine(bb.LinTS(reward=RIDGE), Space.numbered(2, 1), 0) for _ in range(2))
    for row, reward in zip(x, y, strict=True):
        engine.learn(event(row, reward))
        engine.choose(row)
    meta, arrays = snapshot.export(engine)
    lasting = {name: array for name, array in arrays.items() if not name.startswith("cache/")}
    assert len(lasting) < len(arrays)
    snapshot.restore(resumed, meta, lasting)
    found = moments(resumed.posterior("reward"), np.eye(2))[0]
    np.testing.assert_allclose(found, ridge(x, y, 2, 1)[0])


def test_a_score_that_is_not_finite_picks_nothing():
    def model(x, y=None):
        level = numpyro.sample("level", dist.Normal())
        numpyro.deterministic("mean", level + jax.numpy.log(x[:, 0]) + 1 / (x[:, 0] - 5))
        numpyro.sample("y", dist.Normal(level + 0 * x[:, 0]), obs=y)

    agent = bb.Agent(bb.LinTS(reward=model, inference=bb.Laplace()), seed=0)
    assert {agent.decide(candidates=[[-1.0], [5.0], [1.0]]).action for _ in range(20)} == {2}
    with pytest.raises(bb.ModelError, match="finite score"):
        agent.decide(candidates=[[-1.0], [5.0]])
    assert agent.stats["decisions"] == 20


@pytest.mark.parametrize(
    ("width", "named"),
    [(3, True), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(1, True), (3, False)])],
)
def test_the_override_posterior_agrees_with_predict(width, named):
    rng = np.random.default_rng(3)
    agent = bb.Agent(bb.CompTS(**PLAIN), ["a"] if named else None, seed=0)
    x = pd.DataFrame(rng.normal(size=(120, width)), columns=list("pqr")[:width])
    for t in range(len(x)):
        decision = agent.decide(x.iloc[t]) if named else agent.decide(candidates=x[t : t + 1])
        taken = bb.BLOCKED if t % 2 else decision.action
        agent.observe(decision, taken=taken, reward=10 * (t % 2) + x.p[t] + rng.normal())
    found = agent.predict(x.iloc[0]) if named else agent.predict(candidates=x[:1])
    ends = found[["reward_if_overridden_low", "reward_if_overridden_high"]].iloc[0]
    quantiles = agent.posterior("override").quantile(x[:1], [0.05, 0.95])
    np.testing.assert_allclose(quantiles.ravel(), ends, atol=0.03)
