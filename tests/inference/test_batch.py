"""`bb.fit` against exact posteriors, quadrature and reference draws."""

import json

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats
from truth import logistic_laplace, moments, quadrature, ridge

import bayesbandits as bb
from bayesbandits.models.builtin import NOISE_RATE, NOISE_SHAPE

SEPARATED = np.array([[-2.0], [-1], [1], [2]]), np.array([0, 0, 1, 1])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3)) * [1, 10, 0.1] + [0, 50, 0]
    return x, x @ [1, 0.2, -5] + 3 + 2 * rng.normal(size=60)


@pytest.mark.parametrize("method", [bb.ClosedForm(), bb.Laplace()])
def test_known_noise_is_ridge_regression(table, method):
    x, y = table
    posterior = bb.fit(bb.models.linear(3.0, 2.0, intercept=False), x, y, method)
    mean, covariance = ridge(x, y, 3.0, 2.0)
    location, scale = moments(posterior, np.eye(3))
    np.testing.assert_allclose(location, mean, rtol=1e-8)
    np.testing.assert_allclose(scale, np.sqrt(np.diag(covariance)), rtol=1e-8)
    drawn = np.corrcoef(posterior.draws(20_000)["weights"].T)
    np.testing.assert_allclose(drawn, covariance / np.outer(scale, scale), atol=0.03)


def test_unknown_noise_is_normal_inverse_gamma():
    """Three rows leave the tails heavy, where a wrong Student-t or gamma draw would show."""
    x, y = np.array([[1.0], [2], [4]]), np.array([3.0, 1, 9])
    posterior = bb.fit(bb.models.linear(prior_scale=2.0, intercept=False), x, y)
    guess = posterior.target.scaling.noise
    precision = guess**2 / 4 + x[:, 0] @ x[:, 0]
    mean = x[:, 0] @ y / precision
    shape, rate = NOISE_SHAPE + 1.5, NOISE_RATE * guess**2 + (y @ y - precision * mean**2) / 2
    slope = stats.t(2 * shape, mean, np.sqrt(rate / shape / precision))
    levels = [0.01, 0.5, 0.9]
    np.testing.assert_allclose(posterior.quantile([[1.0]], levels)[:, 0], slope.ppf(levels))
    draws = posterior.draws(50_000)
    assert stats.kstest(draws["weights"][:, 0], slope.cdf).pvalue > 0.01
    assert stats.kstest(draws["noise"] ** 2, stats.invgamma(shape, scale=rate).cdf).pvalue > 0.01


def test_default_prior_leaves_precise_data_precise():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 3))
    draws = bb.fit(bb.models.linear(), x, x @ [100, 50, 0] + rng.normal(size=200)).draws()
    assert draws["noise"].mean() == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(draws["weights"].mean(0), [100, 50, 0], atol=0.3)


def test_draws_follow_the_units(table):
    x, y = table
    plain = bb.fit(bb.models.linear(), x, y).draws()
    moved = bb.fit(bb.models.linear(), x * [1e4, 1, 1] + [1.7e9, 0, 0], 1000 * y).draws()
    np.testing.assert_allclose(moved["weights"], plain["weights"] * [0.1, 1e3, 1e3], rtol=1e-6)
    np.testing.assert_allclose(moved["noise"], 1000 * plain["noise"], rtol=1e-6)


@pytest.mark.parametrize("family", ["linear", "logistic", "poisson"])
def test_built_in_models_are_the_numpyro_models_that_inference_fits(table, family):
    x, y = table
    y = {"linear": y, "logistic": y > 13, "poisson": np.round(y.clip(0))}[family].astype(float)
    model = getattr(bb.models, family)()
    posterior = bb.fit(model, x, y)
    target, gaps = posterior.target, []
    with jax.enable_x64(True):
        for z in posterior.unconstrained(3):
            sites = target.sites(z)
            joint, _ = log_density(model, (x, y), {"scaling": target.scaling}, sites)
            jacobian = np.log(sites.get("noise_variance", 1.0))
            gaps.append(float(joint + jacobian - target.log_posterior(z, posterior.data)))
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-8)


def test_separation():
    x, y = SEPARATED
    model = bb.models.logistic(prior_scale=10, intercept=False)
    grid, weights, mean, sd = quadrature(
        lambda w: special.log_expit(np.outer(w, np.abs(x))).sum(1) - w**2 / 200, -20, 70
    )
    assert (mean, sd, weights[grid < 0].sum()) == pytest.approx((8.84, 5.85, 0.0016), abs=0.005)
    slope = bb.fit(model, x, y, bb.HMC(draws=4000)).draws(16_000)["weights"][:, 0]
    assert (slope.mean(), slope.std()) == pytest.approx((mean, sd), abs=0.35)
    assert (slope < 0).mean() < 0.006
    mode, scale = moments(bb.fit(model, x, y, bb.Laplace()), [[1.0]])
    assert (mode[0], scale[0]) == pytest.approx((3.95, 4.46), abs=0.01)


def test_logistic_laplace(table):
    x, y = table[0] - [0, 50, 0], table[1] > 13
    mode, covariance = logistic_laplace(x, y, 2.0)
    location, scale = moments(bb.fit(bb.models.logistic(2.0, False), x, y, bb.Laplace()), np.eye(3))
    np.testing.assert_allclose(location, mode, atol=1e-4)
    np.testing.assert_allclose(scale, np.sqrt(np.diag(covariance)), rtol=2e-3)


def test_newton_is_damped():
    model = bb.models.poisson(prior_scale=10, intercept=False)
    posterior = bb.fit(model, np.ones((20, 1)), np.full(20, 500))
    assert moments(posterior, [[1.0]])[0][0] == pytest.approx(6.21, abs=0.005)
    assert posterior.info["converged"]


def test_predictive_sd_without_data():
    model = bb.models.linear(prior_scale=3, noise_scale=4, intercept=False)
    posterior = bb.fit(model, np.empty((0, 1)), [])
    assert moments(posterior, [[1.0]])[1][0] == pytest.approx(3)
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), 20_000)
        sample = jax.vmap(lambda z, key: posterior.target.sample_y(z, np.ones(1), 0, key))
        assert np.std(sample(posterior.unconstrained(20_000), keys)) == pytest.approx(5, rel=0.02)


def test_priors_by_name_in_the_users_units():
    frame = pd.DataFrame({"age": [30.0], "income": [5e4]})
    model = bb.models.linear(
        {"income": 1e-3, "age": 2, "intercept": 7}, noise_scale=1, prior_mean={"age": 0.5}
    )
    draws = bb.fit(model, frame, [None]).draws(20_000)
    np.testing.assert_allclose(draws["weights"].std(0), [2, 1e-3], rtol=0.03)
    assert draws["weights"][:, 0].mean() == pytest.approx(0.5, abs=0.05)
    assert draws["intercept"].std() == pytest.approx(7, rel=0.03)


@pytest.mark.parametrize(
    "model", [bb.models.linear(), bb.models.linear(1.0, 1.0), bb.models.logistic()], ids=repr
)
def test_identical_and_constant_columns_stay_finite(model):
    rng = np.random.default_rng(2)
    column = 1e4 + rng.normal(size=60)
    x, y = np.c_[column, column, np.full(60, 7.0)], column > 1e4
    posterior = bb.fit(model, x, y)
    assert all(np.isfinite(values).all() for values in posterior.draws().values())
    assert np.isfinite(posterior.quantile(x, 0.95)).all()


def test_arviz_tree_has_labels_and_pointwise_groups(table):
    import arviz as az

    frame = pd.DataFrame(table[0], columns=["a", "b", "c"])
    posterior = bb.fit(bb.models.linear(), frame, table[1])
    tree = posterior.to_arviz()
    assert list(tree["posterior"]["weights"]["feature"].values) == ["a", "b", "c"]
    assert 3 < az.loo(tree).p < 7
    np.testing.assert_array_equal(
        posterior.quantile(frame[["c", "a", "b"]], 0.5), posterior.quantile(table[0], 0.5)
    )


@pytest.mark.slow
def test_arviz_checks_counts_and_priors():
    import arviz as az

    def counts(x, y=None):
        slope = numpyro.sample("slope", dist.Normal().expand([1]))
        level = numpyro.sample("level", dist.Gamma(200, 100))  # far from what the data say
        numpyro.sample("visits", dist.Poisson(level * jax.numpy.exp(x @ slope)), obs=y)

    x = np.linspace(-1, 1, 30)[:, None]
    y = np.random.default_rng(0).poisson(5, 30)
    conflict = {}
    for model in (bb.models.poisson(), counts):
        tree = bb.fit(model, x, y, bb.Laplace()).to_arviz(500)
        assert tree["posterior_predictive"]["y"].dtype.kind == "i"
        conflict |= az.psense_summary(tree)["prior"].to_dict()
    az.plot_ppc_rootogram(tree), az.plot_prior_posterior(tree)
    assert float(tree["prior"]["level"].mean()) == pytest.approx(2, abs=0.02)
    assert conflict["intercept"] < 0.05 < conflict["level"]


def test_tables_are_read_as_an_agent_reads_them():
    frame = pd.DataFrame({"plan": ["free", "Pro ", "pro", "free"], "age": [1.0, 2, 4, 3]})
    y = np.ma.array([1.0, 5, 6, 1e9], mask=[0, 0, 0, 1])
    model = bb.models.linear(3.0, 2.0, intercept=False)
    posterior = bb.fit(model, frame, y)
    mean, _ = ridge(np.array([[1.0, 0, 1], [0, 1, 2], [0, 1, 4]]), y.data[:3], 3.0, 2.0)
    assert posterior.summary()["mean"].to_list() == pytest.approx(mean, abs=0.15)
    query = [{"age": 10, "plan": "PRO", "name": "Ann"}]
    assert posterior.quantile(query, 0.5) == pytest.approx([mean[1] + 10 * mean[2]])


def test_global_settings_are_left_alone(table):
    bb.fit(bb.models.linear(), *table).draws()
    assert jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((2, 1, 1))}, "X must be a table"),
        ({"X": [[1.0], [np.inf]]}, "X column 'x0', row 1, is infinite"),
        ({"X": [[1.0], [None]]}, "row 1, is missing.*allow_missing"),
        ({"X": {"day": np.array(["2026-01-05", "NaT"], "M8[D]")}}, "'day' holds dates"),
        ({"y": ["no", "yes"]}, "holds the text 'no'"),
        ({"y": [0, 1, 1]}, r"y has shape \(3,\)"),
        ({"y": [0, 0.5]}, "y is 0.5"),
        ({"inference": bb.ClosedForm()}, "no closed form"),
        ({"inference": bb.Laplace}, r"Call it: Laplace\(\)"),
        ({"model": bb.models.logistic}, r"Call it: logistic\(\)"),
        ({"model": bb.models.logistic(features=["age"])}, "'age', which is not a column"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"model": bb.models.logistic(), "X": [[1.0], [2]], "y": [0, 1]} | change
    with pytest.raises((ValueError, TypeError), match=message):
        bb.fit(**arguments)


@pytest.mark.parametrize("name", ["prior_scale", "noise_scale"])
@pytest.mark.parametrize("value", [0, -1.0, np.inf, np.nan])
def test_impossible_scales_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        bb.models.linear(**{name: value})


def regression(slopes, noise):
    def model(x, y=None):
        beta = numpyro.sample("beta", slopes.expand([x.shape[1]]).to_event(1))
        numpyro.sample("y", dist.Normal(x @ beta, numpyro.sample("sigma", noise)), obs=y)

    return model


def eight_schools(x, y=None):
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    z = numpyro.sample("z", dist.Normal().expand([8]).to_event(1))
    theta = numpyro.deterministic("theta", mu + tau * z)
    numpyro.sample("y", dist.Normal(theta[x[:, 0].astype(int)], x[:, 1]), obs=y)


def reference_problem(name, d):
    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    flat_scale = dist.ImproperUniform(dist.constraints.positive, (), ())
    if name.startswith("eight"):
        return eight_schools, np.c_[np.arange(8), d["sigma"]], d["y"]
    if name.startswith("sblr"):
        return regression(dist.Normal(0, 10), dist.HalfNormal(10)), d["X"], d["y"]
    if name.startswith("kidiq"):
        school, iq = d["mom_hs"], d["mom_iq"]
        columns = {"momiq": [iq], "momhsiq": [school, iq], "interaction": [school, iq, school * iq]}
        model, x, y = regression(flat, dist.HalfCauchy(2.5)), columns[name[15:]], d["kid_score"]
    elif name.startswith("earnings"):
        model, x, y = regression(flat, flat_scale), [d["height"], d["male"]], np.log(d["earn"])
    else:
        ages = [d["age_discrete"] == band for band in (2, 3, 4)]
        x = [d["real_ideo"], d["race_adj"], *ages, d["educ1"], d["gender"], d["income"]]
        model, y = regression(flat, flat_scale), d["partyid7"]
    return model, np.column_stack([np.ones(len(y)), *x]), y


@pytest.mark.parametrize(
    "name",
    [
        "eight_schools-eight_schools_noncentered",
        "kidiq-kidscore_interaction",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                "sblrc-blr",
                "sblri-blr",
                "kidiq-kidscore_momiq",
                "kidiq-kidscore_momhsiq",
                "earnings-logearn_height_male",
                "nes2000-nes",
            )
        ),
    ],
)
def test_hmc_matches_posteriordb(name, data_dir):
    folder = data_dir / "posteriordb"
    reference = json.loads((folder / "reference.json").read_text())[name]
    data = {k: np.array(v) for k, v in json.loads((folder / reference["data"]).read_text()).items()}
    draws = bb.fit(*reference_problem(name, data), bb.HMC()).draws(4000)
    for parameter, truth in reference["parameters"].items():
        site, _, index = parameter.rstrip("]").partition("[")
        values = draws[site][:, int(index) - 1] if index else draws[site]
        assert values.mean() == pytest.approx(truth["mean"], abs=0.1 * truth["sd"]), parameter
        assert values.std() == pytest.approx(truth["sd"], rel=0.1), parameter
