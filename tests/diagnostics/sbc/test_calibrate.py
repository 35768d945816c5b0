"""`bb.calibrate` passes exact posteriors, and says what is wrong with others."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.diagnostics.sbc.ranks import rank
from benchmarks.calibration import rejections
from benchmarks.gallery import Shop, Siblings
from benchmarks.study import METHODS, PROBLEMS

MODEL = bb.models.linear(prior_scale=2.0, noise_scale=1.5)
X = np.random.default_rng(0).normal(size=(30, 2))


class Deaf(bb.ClosedForm):
    def refit(self, target, data, belief, key):
        return self.init(target, key)


@pytest.fixture(scope="module")
def fixed():
    half = bb.Tempered(bb.ClosedForm(), 0.5)
    methods = {"exact": bb.ClosedForm(), "$half": half, "deaf": Deaf()}
    return bb.calibrate(MODEL, X, methods, horizons=[30, 3], simulations=1000)


@pytest.mark.parametrize("level", [50, 80, 90, 95])
def test_coverage_is_what_the_normal_distribution_says(fixed, level):
    coverage = fixed.summary().xs("weights", level="quantity")[f"coverage_{level}"]
    halved = 2 * stats.norm.cdf(stats.norm.ppf(0.5 + level / 200) / 2) - 1
    np.testing.assert_allclose(coverage["exact"], level / 100, atol=0.035)
    np.testing.assert_allclose(coverage["$half"], halved, atol=0.035)


def test_the_verdicts_say_what_is_wrong(fixed):
    _, exact, half, _ = repr(fixed).splitlines()
    assert "no miscalibration" in exact
    assert "too narrow" in half or "too high" in half
    assert not fixed.ok


def test_a_method_that_ignores_the_data_fails_on_the_log_likelihood_alone(fixed):
    rows = fixed.summary().loc[("deaf", 30)]
    assert rows.index[~rows["ok"]].tolist() == ["log likelihood"]


def test_a_failed_fit_is_counted_and_rejects(fixed):
    ranks = fixed.ranks.sel(name=["exact"]).copy(deep=True)
    ranks["weights"][0, :3] = np.nan
    broken = replace(fixed, ranks=ranks)
    assert not broken.ok
    assert "3 fits were not finite" in repr(broken)


def test_ranks_are_uniform_among_few_draws_and_ties():
    values = np.random.default_rng(0).integers(0, 3, (5, 20_000))
    with jax.enable_x64(True):
        ranks = rank(values[0], values[1:], np.full(4, 0.25), jax.random.key(0))
    assert stats.kstest(np.asarray(ranks), "uniform").pvalue > 0.01


def test_results_do_not_depend_on_the_split(fixed):
    with ThreadPoolExecutor(3) as pool:
        few = bb.calibrate(MODEL, X, horizons=[3, 30], simulations=11, executor=pool)
    first = fixed.ranks["weights"].sel(name="exact")[:11]
    np.testing.assert_allclose(few.ranks["weights"].sel(name="ClosedForm"), first)


def test_figures_have_a_panel_for_each_part_and_take_names_as_text(fixed):
    for figure, panels in ((fixed.plot(), 12), (fixed.plot("coverage", quantities="weights"), 1)):
        figure.canvas.draw()
        assert len(figure.axes) == panels
        plt.close(figure)


def test_in_the_loop_gram_is_exposed_and_regret_is_the_simulators():
    problem = PROBLEMS["Smooth compliance"]
    policy = problem.policy(bb.Gram())
    table = bb.calibrate(policy, problem.env, horizons=[20, 200], simulations=100).summary()
    last = table.loc[("CompTS", 200)]
    assert last.loc["compliance", "coverage_90"] < 0.75
    assert not last.loc["compliance", "ok"]
    assert last.loc["reward", "coverage_90"] == pytest.approx(0.9, abs=0.04)
    simulated = bb.simulate(problem.env, policy, 200, 100).summary()
    assert last.loc["reward", "regret"] == pytest.approx(simulated["regret"].iloc[0])


@pytest.mark.slow
def test_a_wrong_prior_fails_against_the_environment_and_passes_against_itself():
    policy = bb.LinTS(reward=bb.models.linear(prior_scale=0.1, noise_scale=0.3))
    env, settings = bb.envs.missing(Siblings(3, 2), 0.5), {"horizons": 30, "simulations": 200}
    assert not bb.calibrate(policy, env, **settings).ok
    assert bb.calibrate(policy, env, truth="prior", **settings).ok


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((bb.models.linear(), X), {}, "prior_scale"),
        ((MODEL, X), {"horizons": [31]}, "only 30 rows"),
        ((MODEL, X), {"horizons": [0]}, "horizon"),
        ((MODEL, X), {"simulations": 1}, "simulations"),
        ((MODEL, X), {"truth": "env"}, "for policies"),
        ((MODEL, X, {}), {}, "empty"),
        ((MODEL, X[:0]), {}, "no rows"),
        ((MODEL, bb.envs.synthetic()), {}, "must be a policy"),
        ((bb.CompTS(), X), {}, "must be an environment"),
        ((bb.CompTS(), bb.envs.synthetic(), bb.HMC()), {}, "its own method"),
        ((bb.CompTS(), bb.envs.synthetic()), {"truth": "prior"}, "reward model"),
        ((bb.Uniform(), bb.envs.synthetic()), {}, "no posterior"),
        ((bb.LinTS(), Shop()), {}, "truth='prior'"),
    ],
)
def test_bad_input_names_the_fix(arguments, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bb.calibrate(*arguments, **keywords)


@pytest.mark.slow
def test_it_rejects_wrong_sds_and_seldom_cries_wolf():
    assert rejections(1.0, features=1) <= 10
    assert rejections(0.5, features=1) >= 95
    assert rejections(2.0, features=1) >= 95


@pytest.mark.slow
def test_laplace_covers_in_the_loop():
    problem = PROBLEMS["Smooth compliance"]
    result = bb.calibrate(problem.policy(bb.Laplace()), problem.env, horizons=2000)
    assert 0.88 <= result.summary().loc[("CompTS", 2000, "compliance"), "coverage_90"] <= 0.92


@pytest.mark.slow
def test_short_langevin_chains_are_calibrated_on_steep_compliance():
    problem = PROBLEMS["Steep compliance"]
    policy = problem.policy(METHODS["Langevin"])
    result = bb.calibrate(policy, problem.env, horizons=problem.rounds, simulations=200)
    table = result.summary().loc[("CompTS", problem.rounds)]
    assert result.ok
    assert 0.88 <= table.loc["compliance", "coverage_90"] <= 0.92
    assert table.loc["compliance of proposal", "coverage_90"] == pytest.approx(0.9, abs=0.045)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [False, True])
def test_under_separation_hmc_passes_where_laplace_fails(batch):
    model = bb.models.logistic(prior_scale=10.0, intercept=False)
    methods = {"Laplace": bb.Laplace(), "HMC": bb.HMC(draws=500, warmup=200, chains=1)}
    result = bb.calibrate(model, [[-2.0], [-1.0], [1.0], [2.0]], methods, batch=batch)
    assert result.summary()["ok"].groupby("method").all().to_dict() == {
        "Laplace": False,
        "HMC": True,
    }
