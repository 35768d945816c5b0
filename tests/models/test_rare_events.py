"""The open priors where events are rare."""

import numpy as np
import pytest
from scipy.special import expit

import bayesbandits as bb

X = np.random.default_rng(0).normal(size=(1000, 10))


@pytest.mark.parametrize("model", [bb.models.logistic(), bb.models.poisson()], ids=repr)
def test_ten_events_do_not_make_noise_columns_matter(model):
    y = 1.0 * (np.arange(1000) % 100 == 0)
    high = bb.fit(model, X, y).quantile(X, 0.95)
    assert high.mean() < 0.028  # the rate is 0.01


def test_a_column_that_predicts_rare_events_is_not_shrunk_away():
    """It is fitted as under the prior for common events, whose sd here is 0.8."""
    y = 1.0 * (np.random.default_rng(1).random(1000) < expit(2 * X[:, 0] - 6))
    found, wide = (
        bb.fit(bb.models.logistic(scale), X, y).summary().loc["x0"] for scale in (None, [0.8] * 10)
    )
    assert found["mean"] == pytest.approx(wide["mean"], rel=0.15)
    assert found["mean"] > 1
