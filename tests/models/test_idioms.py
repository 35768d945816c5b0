"""Models as people write them, against NumPyro's own density and means known in closed form."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import potential_energy
from scipy import integrate, special, stats

import bayesbandits as bb
from bayesbandits.data.space import Space
from bayesbandits.inference.problem import prepare
from bayesbandits.models.adapter import adapt

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 1))
POSITIVE, RATING = RNG.uniform(0.1, 0.9, 20), RNG.integers(1, 4, 20)
ETA = 0.6 * 0.5  # at the slope and the feature below


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def eta(x):
    return x[:, 0] * numpyro.sample("slope", dist.Normal())


def transformed(g, distribution=lambda eta: dist.Normal(eta, 0.8)):
    def model(x, reward=None):
        numpyro.sample("obs", distribution(eta(x)), obs=g(reward))

    return model


def normal_mean(inverse):
    return integrate.quad(lambda u: inverse(u) * stats.norm.pdf(u, ETA, 0.8), -9, 9)[0]


def censored_by_factor(x, y=None):
    latent = dist.Normal(eta(x), 0.8)
    numpyro.sample("seen", latent.mask(y < 0.7), obs=y)
    numpyro.factor("capped", jnp.where(y < 0.7, 0, jnp.log1p(-latent.cdf(0.7))))


def censored_by_site(x, y=None):
    latent = dist.Normal(eta(x), 0.8)
    with numpyro.handlers.mask(mask=y >= 0.7):
        numpyro.sample("capped", dist.Bernoulli(1 - latent.cdf(0.7)), obs=1)
    with numpyro.handlers.mask(mask=y < 0.7):
        numpyro.sample("seen", latent, obs=y)


def hurdle(x, y=None):
    numpyro.sample("buys", dist.Bernoulli(logits=(score := eta(x))), obs=y > 0)
    numpyro.sample(
        "amount", dist.Normal(score, 0.8).mask(y > 0), obs=jnp.log(jnp.where(y > 0, y, 1))
    )


def latent_called_mean(x, y=None):
    numpyro.sample("y", dist.Normal(x[:, 0] * numpyro.sample("mean", dist.Normal())), obs=y)


def as_columns(X, Y):
    numpyro.sample("Y", dist.Normal(eta(X)[:, None]).to_event(1), obs=Y)


def offset(x, y=None):
    numpyro.sample("residual", dist.Normal(0, 0.8), obs=y - eta(x))


ordinal = transformed(lambda y: y - 1, lambda eta: dist.OrderedLogistic(eta, jnp.array([-1.0, 1])))
IDIOMS = {
    "log": (transformed(jnp.log), POSITIVE, np.exp(ETA + 0.32)),
    "standardised": (transformed(lambda y: (y - 20) / 5), POSITIVE, 20 + 5 * ETA),
    "logit": (transformed(lambda y: jnp.log(y / (1 - y))), POSITIVE, normal_mean(special.expit)),
    "log1p": (transformed(jnp.log1p), POSITIVE, np.exp(ETA + 0.32) - 1),
    "residual": (offset, POSITIVE, ETA),
    "ordinal from 1": (ordinal, RATING, 1 + special.expit(ETA + 1) + special.expit(ETA - 1)),
    "one event": (
        transformed(lambda y: y, lambda eta: dist.Normal(eta).to_event(1)),
        POSITIVE,
        ETA,
    ),
    "censored by a factor": (censored_by_factor, POSITIVE.clip(max=0.7), ETA),
    "censored by a site": (censored_by_site, POSITIVE.clip(max=0.7), ETA),
    "hurdle": (hurdle, POSITIVE * (RATING > 1), special.expit(ETA) * np.exp(ETA + 0.32)),
    "a latent called mean": (latent_called_mean, POSITIVE, ETA),
    "y as a column": (as_columns, POSITIVE[:, None], ETA),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_the_density_is_numpyros_and_the_mean_is_the_raw_outcomes(name):
    model, y, mean = IDIOMS[name]
    target, rows, *_ = prepare(model, X, y.ravel())
    z, x = np.array([0.6]), np.array([0.5])

    @jax.jit
    def evaluate(z):
        theirs = -potential_energy(model, (X, y), {}, {target.coordinates[0]: z[0]})
        ours = target.log_prior(z) + target.weighted_log_likelihood(z, rows)
        means = jax.vmap(target.mean, (0, None, None))(z + np.array([[0], [-1e-3], [1e-3]]), x, 0)
        return ours, theirs, means, jax.grad(target.mean)(z, x, 0)

    ours, theirs, means, slope = map(np.asarray, evaluate(z))
    assert ours == pytest.approx(theirs)
    assert means[0] == pytest.approx(mean, rel=1e-6)
    assert slope[0] == pytest.approx((means[2] - means[1]) / 2e-3, rel=1e-4)
    assert target.simulates_y == ("censored" not in name)
    if name in ("log", "hurdle", "ordinal from 1"):
        keys = jax.random.split(jax.random.key(0), 20_000)
        drawn = np.asarray(jax.jit(jax.vmap(lambda key: target.sample_y(z, x, 0, key)))(keys))
        assert drawn.mean() == pytest.approx(mean, abs=4 * drawn.std() / 20_000**0.5)


def test_a_policy_maximises_the_raw_reward_under_a_logarithm():
    """The steady action has the higher mean of log y, and the wild one the higher mean of y."""

    def model(x, y=None):
        center, spread = numpyro.sample("c", dist.Normal()), numpyro.sample("s", dist.LogNormal())
        numpyro.sample("log_y", dist.Normal(center, spread), obs=jnp.log(y))

    agent = bb.Agent(bb.LinTS(reward=model, inference=bb.Laplace()), ["steady", "wild"])
    noise = stats.norm.ppf(np.linspace(0.005, 0.995, 100))
    rewards = np.exp(np.r_[0.3 + 0.1 * noise, 1.5 * noise])
    actions = np.repeat(["steady", "wild"], 100)
    agent.fit(pd.DataFrame({"proposed": actions, "taken": actions, "reward": rewards}))
    assert agent.predict().loc["wild", "p_best"] > 0.99
    with pytest.raises(ValueError, match="reward is 0"):
        agent.observe(decision := agent.decide(), taken=decision.action, reward=0.0)


def reshaped(x, y=None):
    numpyro.sample("y", (normal := dist.Normal(eta(x))), obs=y)
    numpyro.factor("truncation", jnp.where(y > 0, -jnp.log1p(-normal.cdf(0)), -jnp.inf))


@pytest.mark.parametrize(
    "model",
    [
        transformed(lambda y: y, dist.Cauchy),
        transformed(lambda y: y, lambda eta: dist.StudentT(1, eta)),
        transformed(jnp.log, lambda eta: dist.StudentT(4, eta)),
        reshaped,
    ],
    ids=["Cauchy", "StudentT(1)", "log StudentT", "reshaped"],
)
def test_without_a_finite_mean_a_model_fits_but_makes_no_decision(model):
    assert not prepare(model, X, POSITIVE).target.has_mean
    with pytest.raises(bb.ModelError, match=r"no mean response.*deterministic\('mean'"):
        bb.Agent(bb.LinTS(reward=model), ["a", "b"]).decide([1.0])


def test_learned_degrees_of_freedom_never_give_an_infinite_mean():
    def model(x, y=None):
        numpyro.sample("y", dist.StudentT(numpyro.sample("df", dist.Gamma(2, 0.1)), eta(x)), obs=y)

    target = adapt(model, Space.numbered(1))
    assert target.mean(np.array([-3, 0.6]), np.array([0.5]), 0) == pytest.approx(ETA)


@pytest.mark.parametrize(("family", "g"), [(dist.Normal, jnp.log), (dist.LogNormal, jnp.asarray)])
def test_a_wild_log_normal_scale_leaves_means_finite_and_in_order(family, g):
    def model(x, y=None):
        numpyro.sample("y", family(eta(x), numpyro.sample("sd", dist.HalfNormal())), obs=g(y))

    target = adapt(model, Space.numbered(1))
    low, high = (target.mean(np.array([1, np.log(50)]), np.array([x]), 0) for x in (0.0, 1.0))
    assert low < high < np.inf


def clinics(dose, clinic, fasting, n_clinics, response=None):
    level = numpyro.sample("level", dist.Normal(0, 10).expand([n_clinics]))
    mu = numpyro.deterministic("mu", level[clinic] + numpyro.sample("b", dist.Normal()) * dose)
    numpyro.sample("obs", dist.Normal(mu + ~fasting, 0.01), obs=response)


@pytest.fixture(scope="module")
def trial():
    table = pd.DataFrame({"dose": X[:, 0], "clinic": list("xyzx") * 5, "fasting": RATING > 1})
    level = table["clinic"].map({"x": 1, "y": 2, "z": 3})
    return table.assign(response=level + 0.5 * table["dose"] + ~table["fasting"], day=pd.NaT)


def test_arguments_take_the_columns_of_their_names(trial):
    posterior = bb.fit(clinics, trial, "response", bb.Laplace())
    expected = {"b": 0.5, "level[x]": 1, "level[y]": 2, "level[z]": 3}
    assert posterior.summary()["mean"].to_dict() == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(
        posterior.quantile(trial[::-1], 0.5), trial.response[::-1], atol=2e-3
    )
    with pytest.raises(ValueError, match="'clinic' has the level 'w'"):
        posterior.quantile(trial.assign(clinic="w"), 0.5)
    with pytest.raises(ValueError, match=r"'fasting' holds 2.*0 or 1"):
        bb.fit(clinics, trial.assign(fasting=2), "response")

    mu = trial["response"] - ~trial["fasting"]
    np.testing.assert_allclose(posterior.draws()["mu"].mean(0), mu, atol=2e-3)
    drawn = posterior.to_arviz(50)["posterior"]
    assert drawn["mu"].dims[2:] == ("row",) and list(drawn["clinic"]) == ["x", "y", "z"]

    renamed = trial.rename(columns={"dose": "mg", "clinic": "site"})
    wrapped = bb.models.custom(clinics, inputs={"dose": "mg", "clinic": "site"}, outcome="response")
    assert prepare(wrapped, renamed, "response").target.program == posterior.target.program


def test_integer_codes_are_passed_as_they_are(trial):
    coded = trial.assign(clinic=trial["clinic"].map({"x": 2, "y": 0, "z": 1}))
    level = bb.fit(clinics, coded, "response", bb.Laplace()).draws()["level"]
    np.testing.assert_allclose(level.mean(0), [2, 3, 1], atol=1e-3)


def by_city(city, y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal().expand([3]))[city]), obs=y)


def by_any_city(city, n_cities, y=None):
    level = numpyro.sample("a", dist.Normal(0, 10).expand([n_cities]))
    numpyro.sample("y", dist.Normal(level[city], 0.1), obs=y)


@pytest.mark.filterwarnings("ignore:fit took these columns")
def test_a_fourth_city_gets_its_own_intercept_or_is_refused():
    log = pd.DataFrame(
        {"city": list("abcd"), "proposed": "A", "taken": "A", "reward": [1, 2, 3, 9]}
    )
    with pytest.raises(bb.ModelError, match=r"index 3 is out of bounds.*n_city"):
        bb.fit(by_city, log[["city"]], log["reward"])
    fixed, growing = (
        bb.Agent(bb.LinTS(reward=model, inference=bb.Laplace()), ["A"])
        for model in (by_city, by_any_city)
    )
    fixed.fit(log[:3]), growing.fit(log[:3]), growing.fit(log[3:])
    assert growing.predict({"city": "d"})["value"].item() == pytest.approx(9, abs=0.01)
    for call in (lambda: fixed.decide({"city": "d"}), lambda: fixed.fit(log[3:])):
        with pytest.raises(bb.ModelError, match="past its end"):
            call()
    assert fixed.predict({"city": "c"})["value"].item() == pytest.approx(1.5, abs=0.01)


def test_a_support_that_depends_on_the_row_holds():
    def model(x, y=None):
        numpyro.sample("y", dist.Binomial(x[:, 0], numpyro.sample("p", dist.Uniform())), obs=y)

    agent = bb.Agent(bb.LinTS(reward=model, inference=bb.Laplace()), ["A"])
    decision = agent.decide([5.0])
    for y in (2.9, 6.0):
        with pytest.raises(ValueError, match=f"outcome is {y:g}"):
            bb.fit(model, [[5.0]], [y])
        with pytest.raises(ValueError, match=f"outcome is {y:g}"):
            agent.observe(decision, taken="A", reward=y)
    assert agent.observe(decision, taken="A", reward=5.0) == "learned"


def test_the_outcome_may_be_a_site_without_an_argument():
    def model(dose):
        numpyro.sample("yield", dist.Normal(numpyro.sample("b", dist.Normal()) * dose))

    target, rows, *_ = prepare(bb.models.custom(model, outcome="yield"), X[:, 0], POSITIVE)
    fit = target.weighted_log_likelihood(np.array([0.6]), rows)
    assert fit == pytest.approx(stats.norm.logpdf(POSITIVE, 0.6 * X[:, 0]).sum())


def test_params_stay_at_their_initial_values_and_only_a_users_own_warns(recwarn):
    @numpyro.handlers.reparam(config={"mean": LocScaleReparam()})
    def model(x, y=None):
        level = numpyro.sample("mean", dist.Normal(0, 4))
        numpyro.sample("y", dist.Normal(level + x[:, 0] + numpyro.param("shift", 3.0)), obs=y)

    target = adapt(model, Space.numbered(1))
    assert target.mean(np.array([0.6]), np.array([0.5]), 0) == pytest.approx(1.2 + 0.5 + 3)
    assert ["'shift' stays" in str(one.message) for one in recwarn] == [True]


def test_a_masked_prior_is_improper():
    def model(x, y=None):
        level = numpyro.sample("level", dist.Normal().mask(False))
        numpyro.sample("y", dist.Normal(level), obs=y)

    with pytest.raises(ValueError, match="improper"):
        bb.calibrate(model, design=X)


def test_constants_are_copied_when_traced():
    matrix, scalar, inner = np.asfortranarray(np.ones((2, 2))), np.array(1.0), np.ones(2)

    def model(x, y=None):
        shift = jax.jit(lambda v: v @ inner)(matrix @ jnp.ones(2)) * scalar
        numpyro.sample("y", dist.Normal(eta(x) + shift), obs=y)

    def mean(target):
        return float(target.mean(np.zeros(1), np.zeros(1), 0))

    first = adapt(model, Space.numbered(1))
    matrix[:], scalar[...], inner[:] = 2, 3, 5
    assert (mean(first), mean(adapt(model, Space.numbered(1)))) == (4, 120)
    assert abs(first.sample_y(np.zeros(1), np.zeros(1), 0, jax.random.key(0)) - 4) < 5


def test_two_threads_trace_their_models_in_turn():
    """Each model waits, halfway through, for the other thread to be halfway through its own."""
    halfway, sizes = threading.Barrier(2), []

    def model(x, y=None):
        score = eta(x)
        try:
            halfway.wait(0.3)
        except threading.BrokenBarrierError:
            numpyro.sample("obs", dist.Normal(score, 0.8), obs=jnp.log(y))

    def trace():
        with jax.enable_x64(True):
            sizes.append(adapt(model, Space.numbered(1)).size)

    threads = [threading.Thread(target=trace) for _ in range(2)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert sizes == [1, 1]
    with pytest.raises(ValueError, match="invalid scale"):
        dist.Normal(0, -1)
