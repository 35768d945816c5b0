import json

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats
from hard_cases import (
    SCHOOLS,
    SEPARATED,
    SLOPE_ONLY,
    centred_schools,
    non_centred_schools,
    overlapping,
    slope_by_quadrature,
)
from scipy import special

import bayesbandits as bb
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference.importance import pareto_khat
from bayesbandits.inference.problem import prepare


@pytest.mark.parametrize("shape", [0.2, 0.5, 0.9])
def test_khat_is_arvizs(shape):
    log_weights = shape * np.random.default_rng(0).exponential(size=4000)
    with jax.enable_x64(True):
        khat = float(jax.jit(pareto_khat)(special.softmax(log_weights)))
    assert khat == pytest.approx(float(array_stats.psislw(-log_weights)[1]), abs=1e-6)
    assert khat == pytest.approx(shape, abs=0.25)


def test_khat_of_constant_and_of_collapsed_weights():
    with jax.enable_x64(True):
        assert jax.jit(pareto_khat)(np.full(4000, 1 / 4000)) == 0
        assert jax.jit(pareto_khat)(np.eye(1, 4000)[0]) == np.inf


@pytest.mark.parametrize("seed", range(5))
def test_escalates_under_separation_and_is_right(seed):
    posterior = bb.fit(SLOPE_ONLY, *SEPARATED, bb.Auto(), seed)
    mean, sd, negative = slope_by_quadrature(*SEPARATED)
    slope = posterior.draws(4000)["weights"]
    assert posterior.info["escalated"]
    assert "Auto chose HMC" in repr(posterior)
    assert slope.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert slope.std() == pytest.approx(sd, rel=0.1)
    assert np.mean(slope < 0) == pytest.approx(negative, abs=0.005)


def test_an_escalated_fit_keeps_its_chains():
    tree = bb.fit(SLOPE_ONLY, *SEPARATED, bb.Auto()).to_arviz(pointwise=False)
    assert tree["sample_stats"]["diverging"].shape == (4, 2000)


def test_keeps_laplace_where_it_is_right():
    auto, laplace = (bb.fit(SLOPE_ONLY, *overlapping(), m) for m in (bb.Auto(), bb.Laplace()))
    assert auto.explanation.startswith("Auto chose Laplace")
    np.testing.assert_allclose(auto.quantile([[1.0]], 0.9), laplace.quantile([[1.0]], 0.9))


def test_the_linear_model_gets_its_closed_form():
    assert bb.fit(bb.models.linear(), *overlapping(), bb.Auto()).method == bb.ClosedForm()


@pytest.mark.slow
def test_is_the_default_and_matches_posteriordb_on_eight_schools(data_dir):
    references = json.loads((data_dir / "posteriordb/reference.json").read_text())
    truth = references["eight_schools-eight_schools_noncentered"]["parameters"]
    posterior = bb.fit(non_centred_schools, *SCHOOLS)
    assert posterior.method == bb.Auto()
    draws = posterior.draws(4000)
    draws |= {f"theta[{j + 1}]": column for j, column in enumerate(draws["theta"].T)}
    for name, moments in truth.items():
        assert draws[name].mean() == pytest.approx(moments["mean"], abs=0.1 * moments["sd"]), name
        assert draws[name].std() == pytest.approx(moments["sd"], rel=0.1), name


@pytest.mark.slow
def test_says_when_there_is_no_mode_and_when_hmc_struggles_too():
    explanation = bb.fit(centred_schools, *SCHOOLS).explanation
    assert "found no mode" in explanation
    assert "diverged" in explanation


@pytest.mark.slow
def test_each_refit_chooses_again():
    method, refit = bb.Auto(), jax.jit(bb.Auto().refit)
    mean, sd, _ = slope_by_quadrature(*SEPARATED)
    with jax.enable_x64(True):
        easy, hard = (prepare(SLOPE_ONLY, *table) for table in (overlapping(), SEPARATED))
        target, slopes = hard.target, []
        belief = method.init(target, jax.random.key(0))
        for key in jax.random.split(jax.random.key(1), 20):
            belief = refit(target, Data.of(easy.rows), belief, key)
            assert not belief.info["escalated"]
            z, weights = belief.points()
            assert np.sqrt(weights @ z[:, 0] ** 2) == pytest.approx(0.036, rel=0.15)
            belief = refit(target, Data.of(hard.rows), belief, key)
            assert belief.info["escalated"]
            slopes.append(10 * np.asarray(belief.particles.z))
        assert np.mean(slopes) == pytest.approx(mean, abs=0.1 * sd)
        assert np.std(slopes) == pytest.approx(sd, rel=0.1)
        # Between refits the half in use learns: a 0 at x = 1 pulls the slope down.
        assert belief.update(target, Rows(np.ones(1), 0.0, 0, 1.0)).center < belief.center / 2


def heavy_tailed(x, y=None):
    weights = numpyro.sample("weights", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    numpyro.sample("y", dist.StudentT(4, x @ weights, noise), obs=y)


def play(agent, rounds, seed):
    rng, actions = np.random.default_rng(seed), []
    for x in rng.normal(size=(rounds, 2)):
        decision = agent.decide(x)
        reward = x[0] * (1 if decision.action == "a" else -1) + 0.3 * rng.standard_t(4)
        agent.observe(decision, taken=decision.action, reward=reward)
        actions.append(decision.action)
    return actions


@pytest.mark.slow
def test_an_agent_resumes_exactly_and_ends_on_laplace(tmp_path):
    agent = bb.Agent(bb.LinTS(reward=heavy_tailed), ["a", "b"], seed=0)
    play(agent, 6, seed=0)
    agent.save(tmp_path / "agent")
    loaded = bb.Agent.load(tmp_path / "agent", reward=heavy_tailed)
    assert play(agent, 400, seed=1) == play(loaded, 400, seed=1)
    posterior = agent.posterior("reward")["a"]
    assert posterior.explanation.startswith("Auto chose Laplace")
    np.testing.assert_allclose(posterior.draws()["weights"].mean(0), [1, 0], atol=0.1)


@pytest.mark.slow
def test_learns_in_the_simulator():
    policies = {"auto": bb.CompUCB(inference=bb.Auto()), "uniform": bb.Uniform()}
    regret = bb.simulate(bb.envs.synthetic(3, 10), policies, 500, 4).summary()["regret"]
    assert regret["auto"] < regret["uniform"] / 4


def test_refuses_another_method_to_escalate_to():
    with pytest.raises(TypeError, match=r"hmc must be a bb\.HMC"):
        bb.Auto(bb.Laplace())
