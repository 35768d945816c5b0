"""Expectation propagation against quadrature."""

import numpy as np
import pytest
from scipy import special
from truth import quadrature

import bayesbandits as bb
from bayesbandits.inference import sites


@pytest.mark.parametrize("y", [0.0, 1.0])
@pytest.mark.parametrize("variance", [1e-3, 1.0, 50.0])
@pytest.mark.parametrize("mean", [-12.0, -4.0, 0.3, 7.0])
def test_a_site_gives_the_true_moments(mean, variance, y):
    def log_density(eta):
        return special.log_expit((2 * y - 1) * eta) - (eta - mean) ** 2 / (2 * variance)

    reach = 9 * variance**0.5
    *_, true_mean, true_sd = quadrature(log_density, mean - reach, mean + reach)
    site = sites.matched(np.array(mean), np.array(variance), y)
    precision = 1 / variance + site.precision
    assert (mean / variance + site.shift) / precision == pytest.approx(true_mean, abs=true_sd / 100)
    assert precision**-0.5 == pytest.approx(true_sd, rel=0.01)


def sequential_ep(signed):
    """Minka's algorithm for one weight w ~ N(0, 10²), a row at a time and by quadrature."""
    w, natural = np.linspace(-80, 80, 3201), np.zeros((len(signed), 2))
    for i in list(range(len(signed))) * 15:
        precision, shift = cavity = natural.sum(0) + np.array([0.01, 0]) - natural[i]
        chances = special.softmax(
            special.log_expit(signed[i] * w) + w * (shift - precision * w / 2)
        )
        mean, variance = chances @ w, chances @ w**2 - (chances @ w) ** 2
        natural[i] = np.array([1, mean]) / variance - cavity
    return mean, variance**0.5


@pytest.mark.parametrize("case", ["separated", "rare"])
def test_it_centres_on_a_skewed_posterior_that_laplace_misses(case):
    x = np.linspace(-2, 2, 40) if case == "separated" else np.ones(40)
    y = 1.0 * (x > 0) if case == "separated" else np.zeros(40)
    *_, mean, sd = quadrature(
        lambda w: special.log_expit(np.outer(w, x * (2 * y - 1))).sum(1) - w**2 / 200, -80, 80
    )
    model = bb.models.logistic(10, intercept=False)
    ep, laplace = (bb.fit(model, x[:, None], y, m).summary().iloc[0] for m in (None, bb.Laplace()))
    assert ep["mean"] == pytest.approx(mean, abs=0.1 * sd)
    assert abs(laplace["mean"] - mean) > 0.4 * sd
    assert [ep["mean"], ep["sd"]] == pytest.approx(sequential_ep(x * (2 * y - 1)), rel=0.1)


def test_other_models_are_refused():
    with pytest.raises(ValueError, match=r"EP\(\) needs bb.models.logistic"):
        bb.fit(bb.models.poisson(), [[1.0]], [2], bb.EP())
