"""One contract for every model, inference method and policy: each must learn a small world.

The default run takes a covering set, in which every model meets every method that can serve it
and every policy. The slow run takes the rest of the product, the costly methods and the gallery.
"""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import BarkerMH
from truth import own_compliance, own_reward, pooled_reward

import bayesbandits as bb
from bayesbandits.simulation.runs import Runs
from bayesbandits.simulation.stage import Stage
from models.floor_and_ceiling import floor_and_ceiling
from models.hierarchical import hierarchical
from models.horseshoe import horseshoe
from models.neural_network import neural_network
from models.student_t import student_t
from models.zero_inflated import zero_inflated

ROUNDS = 400
# Action 0 pays most but is nearly always blocked; action 1 is the one to propose.
LEVELS, COMPLIES = np.array([2.0, 1.5, -1.5]), np.array([0.1, 0.9, 0.9])


@dataclass(frozen=True)
class ThreeActions:
    family: str
    named: bool

    def reset(self, key):
        return ()

    def offer(self, world, t, key):
        keys = jax.random.split(key, 3)
        context = jax.random.uniform(keys[0], (1,), minval=-1, maxval=1)
        eta = LEVELS + 0.3 * context
        mean, reward = {
            "linear": lambda: (eta, eta + 0.5 * jax.random.normal(keys[1])),
            "logistic": lambda: (
                jax.nn.sigmoid(eta),
                jax.random.bernoulli(keys[1], jax.nn.sigmoid(eta)),
            ),
            "poisson": lambda: (jnp.exp(eta), jax.random.poisson(keys[1], jnp.exp(eta))),
        }[self.family]()
        x = context if self.named else jnp.column_stack([jnp.eye(3), jnp.tile(context, 3)])
        return bb.envs.Round(x, COMPLIES * mean, (reward, jax.random.uniform(keys[2]) < COMPLIES))

    def respond(self, world, drawn, action):
        reward, complies = (part[action] for part in drawn.hidden)
        return bb.envs.Feedback(jnp.where(complies, action, -1), jnp.where(complies, reward, 0))


# name: the family of the world, the reward model, the compliance model
MODELS = {
    "linear": ("linear", bb.models.linear(), bb.models.logistic()),
    "known_noise": ("linear", bb.models.linear(2.0, 0.5), bb.models.logistic(2.0)),
    "logistic": ("logistic", bb.models.logistic(), bb.models.logistic()),
    "poisson": ("poisson", bb.models.poisson(), bb.models.logistic()),
    "own": ("linear", own_reward, own_compliance),
    "joint": ("linear", pooled_reward, bb.models.logistic()),
}
METHODS = {
    "closed_form": {"reward": bb.ClosedForm()},
    "laplace": bb.Laplace(),
    "hmc": bb.HMC(),
}
COSTLY = {
    "auto": bb.Auto(),
    "svi": bb.SVI(),
    "smc": bb.SMC(),
    "langevin": bb.Langevin(),
    "pathfinder": bb.Pathfinder(),
    "bootstrap": bb.Bootstrap(),
    "tempered": bb.Tempered(bb.Laplace(), 1.1),
    "barker": BarkerMH,
}
# Each with the method that its file recommends.
GALLERY = {
    ("student_t", "laplace"): ("linear", student_t, bb.models.logistic()),
    ("zero_inflated", "laplace"): ("poisson", zero_inflated, bb.models.logistic()),
    ("hierarchical", "hmc"): ("linear", hierarchical, bb.models.logistic()),
    ("horseshoe", "hmc"): ("linear", horseshoe, bb.models.logistic()),
    ("neural_network", "hmc"): ("linear", neural_network, bb.models.logistic()),
    ("floor_and_ceiling", "hmc"): ("linear", bb.models.linear(), floor_and_ceiling),
}
POLICIES = {"ts": bb.CompTS, "ucb": bb.CompUCB}
PAIRS = [
    (model, method)
    for model, method in itertools.product(MODELS, METHODS)
    if method != "closed_form" or model in ("linear", "known_noise")
]


def cases():
    for i, (model, method) in enumerate(PAIRS):
        for j, policy in enumerate(POLICIES):
            named = model == "joint" or (i // 2 + j) % 2 == 0
            is_quick = (i + j) % 2 == 0 and (method != "hmc" or model in ("logistic", "joint"))
            marks = () if is_quick else pytest.mark.slow
            yield pytest.param(model, method, policy, named, marks=marks)
    for model, method, policy, named in [
        ("own", "auto", "ts", True),
        ("joint", "auto", "ucb", True),
        ("poisson", "svi", "ucb", False),
        ("own", "svi", "ts", True),
        ("linear", "smc", "ts", True),
        ("known_noise", "langevin", "ucb", False),
        ("known_noise", "pathfinder", "ts", True),
        ("linear", "bootstrap", "ts", False),
        ("logistic", "tempered", "ucb", True),
        ("known_noise", "barker", "ts", True),
        *((model, method, "ts", model == "hierarchical") for model, method in GALLERY),
    ]:
        yield pytest.param(model, method, policy, named, marks=pytest.mark.slow)


def play(policy, env):
    """The outcomes and events of two runs, and the runs themselves."""
    stretches = []
    with jax.enable_x64(True):
        stage = Stage.of(env)
        runs = Runs(stage, policy.bind(stage.space), range(2), 0, ROUNDS)
        before = jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), runs.state)
        runs.advance(ROUNDS, stretches.append, record=True)
    assert jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), runs.state) == before
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(runs.state)))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *stretches), runs


@pytest.mark.parametrize(("model", "method", "policy", "named"), list(cases()))
def test_learns_what_complies_and_pays(model, method, policy, named):
    family, reward, compliance = MODELS.get(model) or GALLERY[model, method]
    made = POLICIES[policy](
        reward=reward, compliance=compliance, inference=(METHODS | COSTLY)[method], override_value=0
    )
    (_, events), runs = play(made, ThreeActions(family, named))
    assert (events.action[:, ROUNDS // 2 :] == 1).mean() > 0.85

    x = np.zeros((1, 1)) if named else np.array([[0.0, 1, 0, 0]])
    link = {"linear": lambda v: v, "logistic": lambda v: 1 / (1 + np.exp(-v)), "poisson": np.exp}
    for name, truth in [("reward", link[family](LEVELS[1])), ("compliance", COMPLIES[1])]:
        learner = runs.core.models[name]
        posterior = runs.posterior(name, 0, 1 if learner.is_separate else 0)
        if learner.target.is_joint:
            posterior = bb.Posterior(**vars(posterior) | {"actions": (0, 1, 2)})
        low, high = posterior.quantile(x, [0.0005, 0.9995], action=1)[:, 0]
        assert low < truth < high < low + 0.35 * truth
        assert all(len(values) == 7 for values in posterior.draws(7).values())


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("policy", "shares"),
    [
        (bb.CompTS(), [0, 1, 0]),
        (bb.CompUCB(), [0, 1, 0]),
        (bb.LinTS(), [1, 0, 0]),
        (bb.LinUCB(), [1, 0, 0]),
        (bb.Uniform(), [1 / 3, 1 / 3, 1 / 3]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_policy_settles_where_it_should(policy, shares, named):
    """The classic policies keep proposing the action that pays most when it is allowed to."""
    (_, events), _ = play(policy, ThreeActions("linear", named))
    late = events.action[:, ROUNDS // 2 :].ravel()
    np.testing.assert_allclose(np.bincount(late, minlength=3) / late.size, shares, atol=0.2)


def test_greedy_proposes_its_best_prediction():
    (_, events), _ = play(bb.Greedy(override_value=0), ThreeActions("linear", False))
    late = events.action[:, ROUNDS // 2 :]
    assert (late == late[:, -1:]).mean() > 0.95
    assert (late != 2).all()


@pytest.mark.parametrize("named", [True, False])
def test_agent_and_simulator_reach_the_same_posterior(named):
    env = ThreeActions("linear", named)
    (_, events), runs = play(bb.CompTS(), env)
    with jax.enable_x64(True):
        runs.state = runs.memory.refit(runs.state, list(runs.core.learners))
    agent = bb.Agent(bb.CompTS(), actions=[0, 1, 2] if named else None, seed=5)
    for x, action, taken, reward in zip(
        events.x[0], events.action[0], events.taken[0], events.reward[0], strict=True
    ):
        offer = {"context": x} if named else {"candidates": np.c_[np.eye(3), np.full(3, x[-1])]}
        decision = agent.decide(**offer, allowed=[int(action)])
        agent.observe(decision, taken=bb.BLOCKED if taken < 0 else int(taken), reward=reward)
    agent.refit()
    x = events.x[0, :20]
    for name in ("reward", "compliance"):
        live = agent.posterior(name)[1] if named else agent.posterior(name)
        simulated = runs.posterior(name, 0, int(named))
        np.testing.assert_allclose(
            live.quantile(x, [0.05, 0.95]), simulated.quantile(x, [0.05, 0.95]), rtol=1e-3
        )
