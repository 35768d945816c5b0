"""Does the model fit? Each fault is named, and the advice that comes with it mends it."""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayesbandits as bb
from bayesbandits._backend import float64
from bayesbandits.diagnostics.fit import patterns
from bayesbandits.diagnostics.fit.left_out import LeftOut

NAMES = ["age", "price", "hour", "spare"]
LINEAR, LOGISTIC = bb.models.linear(), bb.models.logistic()
ROWS = 2000


def table(seed=0):
    """Columns whose last is 0 in the eyes of the outcome, so that a mended fit keeps its shape."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(ROWS, 4)), columns=NAMES)
    return X, 0.6 * X.age - 0.5 * X.price, rng


def outcome(model, eta, rng):
    return eta + rng.normal(size=ROWS) if model is LINEAR else rng.random(ROWS) < special.expit(eta)


def failures(report):
    return [check.name for check in report.checks if check.status == "fail"]


@pytest.mark.parametrize("model", [LINEAR, LOGISTIC], ids=["linear", "logistic"])
@pytest.mark.parametrize(
    ("term", "advised"),
    [(lambda X: X.hour**2, "hour²"), (lambda X: X.age * X.hour, "age × hour")],
    ids=["square", "product"],
)
def test_a_missing_term_is_named_and_adding_it_mends_the_fit(model, term, advised):
    X, eta, rng = table()
    y = outcome(model, eta + 0.5 * term(X), rng)
    report = bb.diagnose(bb.fit(model, X, y))
    assert (report.faithful, report.fits, report.safe_to_decide) == (True, False, False)
    assert report.next_steps[0].startswith(f"Add {advised} to the features")
    assert advised.split()[0].rstrip("²") in [ax.get_xlabel() for ax in report.plot().axes]
    plt.close("all")
    assert bb.diagnose(bb.fit(model, X.assign(spare=term(X)), y)).ok


def test_two_faults_are_both_named():
    X, eta, rng = table()
    y = outcome(LINEAR, eta + 0.6 * X.hour**2 + 0.3 * X.age * X.price, rng)
    assert "hour² and age × price" in bb.diagnose(bb.fit(LINEAR, X, y)).next_steps[0]


def residuals(rng, y, variance, width=6):
    count = len(y)
    columns = rng.normal(size=(count, width))
    return patterns.Residuals(columns, y, np.ones(count), np.full(count, y.mean()), variance)


def test_a_bend_that_is_certain_but_tiny_is_no_fault():
    rng, ones = np.random.default_rng(0), np.ones(200_000)
    rows = residuals(rng, rng.normal(size=len(ones)), ones, width=1)
    rows = rows._replace(y=rows.y + 0.03 * (rows.columns[:, 0] ** 2 - 1))
    found = patterns.find(rows, {None: np.arange(len(ones))}, {None: 0.1}, 0.004)
    assert not found.faults
    assert found.runner_up.p_value < 1e-6
    assert found.runner_up.bias == pytest.approx(0.03 * 2**0.5, rel=0.15)


@pytest.mark.parametrize("noise", ["rare clicks", "uneven", "skewed"])
def test_the_search_over_many_groups_holds_its_level(noise):
    rng, alarms = np.random.default_rng(0), 0
    groups = dict(enumerate(np.split(np.arange(1000), 5)))
    for _ in range(40):
        y = {
            "rare clicks": 1.0 * (rng.random(1000) < 0.02),
            "uneven": rng.normal(size=1000),
            "skewed": rng.lognormal(0, 1.5, 1000),
        }[noise]
        rows = residuals(rng, y, np.full(1000, y.var()))
        if noise == "uneven":
            rows = rows._replace(y=y * np.exp(rows.columns[:, 0]), mean=0 * y)
        alarms += bool(patterns.find(rows, groups, dict.fromkeys(groups, 0), 0.05).faults)
    assert alarms <= 3


@pytest.mark.parametrize(
    ("noise", "advised"),
    [
        (lambda rng: rng.standard_t(3, ROWS), "Student-t"),
        (lambda rng: rng.lognormal(size=ROWS), ""),
    ],
    ids=["heavy", "skewed"],
)
def test_noise_of_another_shape_is_only_a_note(noise, advised):
    X, eta, rng = table()
    report = bb.diagnose(bb.fit(LINEAR, X, eta + noise(rng)))
    assert (report.ok, report.fits, report.safe_to_quote) == (True, True, True)
    assert report.numbers["status"]["outcomes"] == "note"
    assert advised in report.next_steps[0]


def test_noise_that_is_fixed_too_small_spoils_intervals_only():
    X, eta, rng = table()
    y = outcome(LINEAR, eta, rng)
    report = bb.diagnose(bb.fit(bb.models.linear(noise_scale=0.5), X, y))
    assert failures(report) == ["noise"]
    assert report.numbers["sd_factor"]["noise"] == pytest.approx(2, rel=0.1)
    assert (report.safe_to_decide, report.safe_to_quote) == (True, False)
    assert "leave out noise_scale=" in report.next_steps[0]
    assert bb.diagnose(bb.fit(LINEAR, X, y)).ok


@pytest.mark.slow
def test_overdispersed_counts_are_mended_by_a_negative_binomial():
    def negative_binomial(x, y=None):
        weights = numpyro.sample("weights", dist.Normal().expand([x.shape[1]]))
        mean = numpyro.sample("level", dist.LogNormal()) * np.e ** (x @ weights)
        shape = numpyro.sample("shape", dist.LogNormal())
        numpyro.sample("y", dist.NegativeBinomial2(mean, shape), obs=y)

    X, eta, rng = table()
    y = rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, ROWS))
    report = bb.diagnose(bb.fit(bb.models.poisson(), X, y))
    assert failures(report) == ["noise"]
    assert "negative binomial" in report.next_steps[0]
    assert bb.diagnose(bb.fit(negative_binomial, X, y, bb.Laplace())).ok


@pytest.mark.parametrize(("column", "name"), [("y", "the outcome"), ("price", "price")])
def test_typos_are_named_and_dropping_them_mends_the_fit(column, name):
    X, eta, rng = table()
    cells = X.assign(y=outcome(LINEAR, eta, rng))
    cells.loc[[7, 1500], column] = 9999
    report = bb.diagnose(bb.fit(LINEAR, cells, "y"))
    assert failures(report) == ["rows"]
    assert f"in row 7, {name} is 9999" in report.checks[1].finding
    assert "row 1500" in report.checks[1].finding
    assert bb.diagnose(bb.fit(LINEAR, cells.drop([7, 1500]), "y")).ok


def test_a_table_of_successes_and_blanks_gets_a_note():
    X = table()[0]
    report = bb.diagnose(bb.fit(LINEAR, X, np.where(X.index % 10, 1.0, np.nan)))
    assert report.numbers["status"]["missing rewards"] == "note"
    assert "fill in the 0s" in report.next_steps[0]


def test_a_level_that_is_seen_once_is_no_typo():
    X, eta, rng = table()
    X["spare"] = 1.0 * (X.index == 5)
    assert bb.diagnose(bb.fit(LINEAR, X, outcome(LINEAR, eta, rng))).ok


@pytest.mark.slow
def test_heavy_tails_withstand_a_wild_outcome():
    def robust(x, y=None):
        weights = numpyro.sample("weights", dist.Normal().expand([x.shape[1]]))
        noise = numpyro.sample("noise", dist.HalfNormal())
        numpyro.sample("y", dist.StudentT(4, x @ weights, noise), obs=y)

    X, eta, rng = table()
    y = outcome(LINEAR, eta, rng).where(X.index != 7, 1e4)
    report = bb.diagnose(bb.fit(robust, X, y, bb.Laplace()))
    assert (report.ok, report.numbers["status"]["rows"]) == (True, "note")


def test_a_model_that_finds_effects_in_noise_is_mended_by_a_narrower_prior():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 100)), rng.normal(0, 2, 400)

    def report(scale):
        model = bb.models.linear(prior_scale=scale, noise_scale=2.0, intercept=False)
        return bb.diagnose(bb.fit(model, X, y))

    assert "narrower prior_scale" in report(3.0).next_steps[0]
    assert report(0.02).ok


def test_leaving_one_out_and_influence_match_their_closed_forms():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 3))
    y = X @ rng.normal(0, 3, 3) + rng.normal(0, 2, 60)
    posterior = bb.fit(bb.models.linear(prior_scale=3.0, noise_scale=2.0, intercept=False), X, y)
    arguments = posterior.target, posterior.unconstrained(1000), posterior.rows
    left_out = float64(LeftOut.of)(*arguments, rng)
    precision = np.linalg.inv(9 * X @ X.T + 4 * np.eye(len(y)))
    variance = 1 / np.diag(precision)
    mean = y - precision @ y * variance
    np.testing.assert_allclose(left_out.mean, mean, atol=0.25)
    np.testing.assert_allclose(left_out.variance, variance, rtol=0.1)
    assert np.mean(abs(left_out.pit - stats.norm.cdf(y, mean, np.sqrt(variance)))) < 0.07
    covariance = np.linalg.inv(X.T @ X / 4 + np.eye(3) / 9)
    moves = X @ covariance @ (X.T * (precision @ y))  # of each prediction, by each row
    sandwich = np.mean(np.sum(moves**2, axis=1) / np.diag(X @ covariance @ X.T))
    assert left_out.influence.sum() == pytest.approx(sandwich, rel=0.2)
