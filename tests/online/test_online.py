"""Posteriors learned one row at a time, against the batch answers."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special
from truth import logistic_laplace, moments, quadrature, ridge

import bayesbandits as bb
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.data.rows import Rows
from bayesbandits.data.space import Space
from bayesbandits.online.events import Event
from bayesbandits.simulation.runs import Runs
from bayesbandits.simulation.stage import Stage


def streamed(x, y, **policy):
    """An engine with one action that has learned these rewards one by one."""
    engine = Engine(bb.LinTS(**policy), Space.numbered(x.shape[1], 1), seed=0)
    for row, reward in zip(x, y, strict=True):
        engine.learn(Event(row, row, row, 0, 0, 1.0, reward, 1.0, 1.0))
    return engine


def test_two_hundred_zeros_do_not_drift():
    model, ones = bb.models.logistic(prior_scale=1, intercept=False), np.ones((200, 1))
    mode, scale = moments(bb.fit(model, ones, np.zeros(200), bb.Laplace()), [[1.0]])
    assert (mode[0], scale[0]) == pytest.approx((-3.91, 0.45), abs=0.005)
    online = moments(streamed(ones, np.zeros(200), reward=model).posterior("reward"), [[1.0]])
    assert online[0][0] == pytest.approx(mode[0], abs=0.15)

    *_, mean, sd = quadrature(lambda w: 200 * special.log_expit(-w) - w**2 / 2, -10, 2)
    assert (mean, sd) == pytest.approx((-3.99, 0.465), abs=0.005)
    chains = streamed(ones, np.zeros(200), reward=model, inference=bb.HMC(particles=512))
    draws = chains.posterior("reward").draws(2000)["weights"]
    assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=0.07)


def test_a_hundred_thousand_badly_scaled_updates_equal_the_batch_solve():
    rng = np.random.default_rng(0)
    x = rng.normal([1, 5e4, 3e5], [0, 1e4, 5e4], (100_000, 3))
    y = x @ [2, 1e-4, -2e-5] + rng.normal(size=len(x))
    model = bb.models.linear(prior_scale=3, noise_scale=1, intercept=False)
    posterior = streamed(x, y, reward=model).posterior("reward")
    mean, covariance = ridge(x, y, 3, 1)
    location, scale = moments(posterior, np.eye(3))
    np.testing.assert_allclose(location, mean, rtol=1e-6)
    np.testing.assert_allclose(scale, np.sqrt(np.diag(covariance)), rtol=1e-6)
    assert np.linalg.slogdet(posterior.belief.factor)[0] != 0


def test_updates_of_unknown_noise_are_exact():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(40, 2))
    y = x @ [3, -1] + 5 + 2 * rng.normal(size=40)
    early = bb.fit(bb.models.linear(), x[:10], y[:10])
    target, belief = early.target, early.belief
    with jax.enable_x64(True):
        update = jax.jit(lambda belief, row: belief.update(target, row))
        for row in zip(x[10:], y[10:], strict=True):
            belief = update(belief, Rows(*row, 0, 1.0))
        whole = bb.fit(bb.models.linear(), x, y).data
        batch = bb.ClosedForm().refit(target, whole, belief, None)
        for updated, solved in zip(
            belief.marginal(np.eye(3)), batch.marginal(np.eye(3)), strict=True
        ):
            np.testing.assert_allclose(updated, solved, rtol=1e-9)


def refit_rows(engine, x, y):
    """How many rows the reward model had at each of its refits."""
    sizes = set()
    for row, reward in zip(x, y, strict=True):
        engine.learn(Event(row, row, row, 0, 0, 1.0, reward, 1.0, 1.0))
        engine.choose(row)
        sizes.add(int(engine.state.learned["reward"].kept.sum()))
    return np.array(sorted(sizes))


def test_a_settled_linear_model_refits_at_doubling_and_loses_nothing():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(1500, 2))
    y = x @ [3, -1] + 5 + 2 * rng.normal(size=len(x))
    engine = streamed(x[:0], y[:0])
    sizes = refit_rows(engine, x, y)
    growth = sizes[1:] / np.maximum(sizes[:-1], 1)
    assert set(growth[sizes[:-1] >= 200]) == {2}
    assert growth[(sizes[:-1] > 20) & (sizes[:-1] < 200)].max() <= 1.25
    probes, levels = np.eye(2), [0.05, 0.95]
    waiting = engine.posterior("reward").quantile(probes, levels)
    batch = bb.fit(bb.models.linear(), x, y).quantile(probes, levels)
    np.testing.assert_allclose(waiting, batch, atol=0.01 * np.ptp(batch, axis=0).min())


def test_so_does_a_settled_logistic_model():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(1500, 2))
    y = 1.0 * (rng.logistic(size=len(x)) < x @ [3, -1] + 2)
    engine = streamed(x[:0], y[:0], reward=bb.models.logistic())
    assert list(refit_rows(engine, x, y)[-3:]) == [320, 640, 1280]
    waiting = engine.posterior("reward").summary()
    batch = bb.fit(bb.models.logistic(), x, y).summary()
    assert (abs(waiting["mean"] - batch["mean"]) < 0.2 * batch["sd"]).all()
    np.testing.assert_allclose(waiting["sd"], batch["sd"], rtol=0.1)


def test_rewards_that_change_scale_are_not_waited_out():
    rng = np.random.default_rng(7)
    y = rng.normal(size=600) * np.where(np.arange(600) < 460, 1, 1000)
    x = rng.normal(size=(600, 2))
    sizes = refit_rows(streamed(x[:0], y[:0]), x, y)
    assert 460 < sizes[sizes > 460][0] <= 1.2 * 460


@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_rows_past_the_bound_still_count(family):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(3000, 2))
    if family == "linear":
        y, model = x @ [1, -2] + rng.normal(size=3000), bb.models.linear(2, 1, intercept=False)
        mean, covariance = ridge(x, y, 2, 1)
    else:
        y = (rng.random(3000) < special.expit(x @ [1, -2])).astype(float)
        model, (mean, covariance) = bb.models.logistic(2, False), logistic_laplace(x, y, 2)
    engine = streamed(x, y, reward=model, history=500)
    engine.refit()
    posterior = engine.posterior("reward")
    assert len(posterior.rows.y) <= 500
    location, scale = moments(posterior, np.eye(2))
    np.testing.assert_allclose(scale, np.sqrt(np.diag(covariance)), rtol=0.05)
    np.testing.assert_allclose(
        (location - mean) / scale, 0, atol=1e-6 if family == "linear" else 0.3
    )


def test_forgetting_weighs_rows_by_their_age():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(1500, 2)), rng.normal(size=1500)
    model = bb.models.linear(2, 1, intercept=False)
    engine = streamed(x, y, reward=model, half_life=300, history=500)
    engine.refit()
    mean, covariance = ridge(x, y, 2, 1, weight=0.5 ** (np.arange(1500)[::-1] / 300))
    location, scale = moments(engine.posterior("reward"), np.eye(2))
    np.testing.assert_allclose(location, mean, rtol=1e-8)
    np.testing.assert_allclose(scale, np.sqrt(np.diag(covariance)), rtol=1e-8)


def test_an_outlier_cannot_break_a_student_t_update():
    """Far from the centre a Student-t's curvature is negative."""

    def model(x, y=None):
        level = numpyro.sample("level", dist.Normal(0, 5))
        numpyro.sample("y", dist.StudentT(3, level + 0 * x[:, 0], 1), obs=y)

    y = np.random.default_rng(4).standard_t(3, 300) + 2
    y[-3:] = [8, 1e3, -1e6]
    *_, mean, sd = quadrature(
        lambda m: -2 * np.log1p((y - m[:, None]) ** 2 / 3).sum(1) - m**2 / 50, 0, 4
    )
    engine = streamed(np.ones((300, 1)), y, reward=model, inference=bb.Laplace())
    level = engine.posterior("reward").draws(4000)["level"]
    assert level.mean() == pytest.approx(mean, abs=0.3 * sd)
    assert level.std() == pytest.approx(sd, rel=0.12)


def test_chains_that_meet_a_whole_log_at_once_do_not_stay_on_the_wrong_side():
    x = np.linspace(-2, 2, 40)[:, None]
    model = bb.models.logistic(prior_scale=10, intercept=False)
    posterior = bb.fit(model, x, x[:, 0] > 0)
    method, key = bb.HMC(particles=1024), jax.random.key(0)
    with jax.enable_x64(True):
        start = method.init(posterior.target, key)
        chains = jax.jit(method.refit)(posterior.target, posterior.data, start, key)
    slope = 10 * np.asarray(chains.z)[:, 0]
    *_, mean, sd = quadrature(
        lambda w: special.log_expit(np.outer(w, np.abs(x))).sum(1) - w**2 / 200, -20, 70
    )
    assert slope.min() > 0.5
    assert (slope.mean(), slope.std()) == pytest.approx((mean, sd), rel=0.08)


def test_persistent_chains_follow_a_narrowing_posterior():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(20_000, 2))
    y = (rng.random(len(x)) < special.expit(x @ [1, -2])).astype(float)
    model = bb.models.logistic(2, intercept=False)
    posterior = streamed(x, y, reward=model, inference=bb.HMC()).posterior("reward")
    mean, covariance = logistic_laplace(x, y, 2)
    draws, sd = posterior.draws(1000)["weights"], np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((draws.mean(0) - mean) / sd, 0, atol=0.35)
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.25)
    assert posterior.info["acceptance"] > 0.6


@pytest.mark.parametrize("new_year", [2800, 1500])
def test_a_folded_model_still_follows_the_scale_of_its_columns(new_year):
    """The year is constant until after the first fold, and at 1,500 in the last rows too."""
    rng = np.random.default_rng(8)
    x = np.column_stack([rng.normal(size=3000), np.where(np.arange(3000) < new_year, 2026, 2027)])
    y = x[:, 0] + x[:, 1] - 2026 + rng.normal(0, 0.3, 3000)
    folded = streamed(x, y, history=1000)
    folded.refit()
    assert folded.posterior("reward").folded.weight > 1000
    found, whole = (
        moments(folded.posterior("reward"), x[new_year - 1 : new_year + 1]),
        bb.fit(bb.models.linear(), x, y),
    )
    np.testing.assert_allclose(found, moments(whole, x[new_year - 1 : new_year + 1]), atol=0.005)


def test_both_shells_refit_at_the_same_rounds():
    env, stretches, refits = bb.envs.synthetic(2, 4), [], set()
    policy = bb.CompTS(reward=bb.models.linear(), compliance=bb.models.logistic())
    with jax.enable_x64(True):
        stage = Stage.of(env)
        runs = Runs(stage, policy.bind(stage.space), [0], 0, 700)
        for until in range(1, 700):
            runs.advance(until, stretches.append, record=True)
            refits |= {(n, int(one.refitted_at[0])) for n, one in runs.state.learned.items()}
    engine, live = Engine(policy, stage.space, 0), set()
    for stretch in stretches:
        live |= {(name, int(one.refitted_at)) for name, one in engine.state.learned.items()}
        engine.learn(Event(*(part[0, 0] for part in stretch.events)))
        engine.choose(np.zeros((4, 2)))
    assert live == refits
    assert len(live) > 60


def test_refit_every_leaves_the_methods_output_alone():
    rng = np.random.default_rng(9)
    x, y = rng.normal(size=(29, 2)), rng.normal(size=29)
    engine = streamed(x, y, reward=bb.models.linear(2, 1, intercept=False), refit_every=10)
    found = moments(engine.posterior("reward"), np.eye(2))[0]
    np.testing.assert_allclose(found, ridge(x[:20], y[:20], 2, 1)[0])
