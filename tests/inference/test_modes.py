import jax
import numpy as np
import pytest
from hard_cases import TWO_ROOTS, bump, bump_rows, root_by_quadrature, two_roots

import bayesbandits as bb
from bayesbandits.inference import nuts
from bayesbandits.inference.modes import search


def test_fit_finds_the_bump_that_a_climb_from_the_middle_misses():
    fits = [bb.fit(bump, *bump_rows(seed), bb.Laplace(), seed) for seed in range(20)]
    assert all(abs(fit.draws()["centre"].mean() - 8.5) < 0.5 for fit in fits)
    with jax.enable_x64(True):
        refit, start = jax.jit(bb.Laplace().refit), bb.Laplace().init(fits[0].target, None)
        local = [float(refit(fit.target, fit.data, start, None).mean[0]) for fit in fits]
    assert sum(z < 1 for z in local) >= 5


def test_laplace_takes_the_heavier_mode_and_not_the_taller():
    assert root_by_quadrature() > 0.75
    assert bb.fit(two_roots, *TWO_ROOTS, bb.Laplace()).draws()["root"].mean() < -1


@pytest.mark.slow
def test_auto_visits_each_mode_by_its_mass():
    posterior = bb.fit(two_roots, *TWO_ROOTS)
    assert "several modes" in posterior.explanation
    negative = np.mean(posterior.draws(8000)["root"] < 0)
    assert negative == pytest.approx(root_by_quadrature(), abs=0.02)


@pytest.mark.slow
def test_hops_correct_a_wrong_estimate_of_the_masses():
    posterior = bb.fit(two_roots, *TWO_ROOTS, bb.Laplace())

    @jax.jit
    def run(target, data, key):
        modes = search(target, data, key)
        modes = modes._replace(shares=modes.shares.at[:2].set([0.1, 0.9]))
        return nuts.chain(target, data, modes, nuts.Settings(300, 20_000, 0.8), 1, key)[0]

    with jax.enable_x64(True):
        z = np.asarray(run(posterior.target, posterior.data, jax.random.key(0)))
    assert np.mean(z < 0) == pytest.approx(root_by_quadrature(), abs=0.02)


@pytest.mark.slow
def test_an_agent_leaves_a_mode_that_its_first_rows_favoured():
    agent = bb.Agent(bb.LinTS(reward=bump), ["only"], seed=0)
    x, y = bump_rows(0)
    # The rows around the peak come last, long after the fit has settled on a ripple.
    for row in np.argsort(x[:, 0] > 6, kind="stable"):
        agent.observe(agent.decide(x[row]), taken="only", reward=y[row])
    centre = agent.refit().posterior()["only"].draws()["centre"]
    assert centre.mean() == pytest.approx(8.5, abs=0.4)
