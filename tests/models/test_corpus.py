"""A few models of the corpus against NumPyro's own NUTS. `python -m benchmarks.corpus` runs all."""

import pytest

from benchmarks.corpus import CORPUS
from benchmarks.corpus.__main__ import by_fit, by_numpyro, errors, regret_share


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ordinal_stars", "varying_intercepts"])
def test_predictions_match_plain_nuts(name):
    shift, ratio = errors(by_fit(CORPUS[name], 1), by_numpyro(CORPUS[name], 1))
    assert shift < 0.1 and ratio < 0.15


@pytest.mark.slow
def test_a_policy_learns_a_hurdle():
    """After one purchase the density is flat in the log of the noise, and Laplace is vast."""
    assert regret_share(CORPUS["hurdle_revenue"], 1) < 0.25


@pytest.mark.parametrize("name", ["exact_gp", "measurement_error", "enumerated_mixture"])
def test_what_cannot_run_is_refused_by_site(name):
    assert by_fit(CORPUS[name], 1).startswith("Site '")
