import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesbandits as bb
from bayesbandits.policies.published.ensemble import Networks, _gradient

SMALL = bb.EnsembleNN(members=5, hidden=20, memory=500, prior_variance=0.2)


def test_the_gradient_is_that_of_autodiff():
    rng = np.random.default_rng(0)
    shapes = (3, 4, 6), (1, 4, 6), (1, 4, 1), (8, 3), (8, 4)
    *weights, x, y = (jnp.asarray(rng.normal(size=shape)) for shape in shapes)

    def loss(nets):
        hidden = jax.nn.relu(jnp.einsum("nd,dmh->nmh", x, nets.inner))
        return 0.5 * (((hidden * nets.outer).sum(2) + nets.bias[..., 0] - y) ** 2).mean(0).sum()

    found, expected = _gradient(Networks(*weights), x, y)[0], jax.grad(loss)(Networks(*weights))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


class Folded(bb.envs.Overriding):
    """The reward is |x₀|, which no linear model can rank."""

    def __init__(self, scale=1.0):
        self.scale, self.noise_scale = scale, 0.1 * scale

    def reset(self, key):
        return ()

    def actions(self, world, t, key):
        x = self.scale * jax.random.uniform(key, (8, 2), minval=-2, maxval=2)
        return x, jnp.abs(x[:, 0]), jnp.ones(8)


@pytest.mark.parametrize("scale", [1, 30])
def test_it_learns_a_curve_and_does_not_diverge_on_large_inputs(scale):
    env = bb.envs.missing(Folded(scale), 0.3)
    regret = bb.simulate(env, SMALL, 1000, 4).data["regret"].mean("run").values[0] / scale
    assert (regret[-1] - regret[499]) / 500 < 0.15  # the best linear rule loses 0.22 a round


def test_it_credits_the_proposal_and_resumes_exactly(tmp_path):
    agent = bb.Agent(
        bb.EnsembleNN(members=5, hidden=20, memory=50, prior_variance=0.2), ["a", "b"], seed=0
    )
    for _ in range(150):
        decision = agent.decide([1.0])
        agent.observe(decision, taken="b", reward=1.0 if decision.action == "a" else -1.0)
    assert (agent.log()["proposed"][-50:] == "a").all()
    agent.save(tmp_path / "agent")
    contexts = np.random.default_rng(0).normal(0, 20, (100, 1))
    first, second = (
        [d.action for d in one.decide_batch(contexts)]
        for one in (agent, bb.Agent.load(tmp_path / "agent"))
    )
    assert first == second


def test_bad_settings():
    for name in ("members", "learning_rate"):
        with pytest.raises(ValueError, match=name):
            bb.EnsembleNN(**{name: 0})
