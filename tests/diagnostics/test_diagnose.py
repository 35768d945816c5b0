import json
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hard_cases import SCHOOLS, SEPARATED, SLOPE_ONLY, centred_schools, slope_by_quadrature
from scipy import special, stats

import bayesbandits as bb
from bayesbandits._backend import float64
from bayesbandits.diagnostics.predictions import LeftOut
from bayesbandits.inference import Particles

KNOWN_NOISE = bb.models.linear(prior_scale=3.0, noise_scale=2.0, intercept=False)


def regression(seed, features=3, rows=60):
    """Data drawn from KNOWN_NOISE itself."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, X @ rng.normal(0, 3, features) + rng.normal(0, 2, rows)


def exact(seed, features=3):
    return bb.fit(KNOWN_NOISE, *regression(seed, features))


def scaled(posterior, factor):
    belief = posterior.belief
    return replace(posterior, belief=replace(belief, factor=belief.factor * factor))


def as_draws(posterior, count, chains=1):
    z = posterior.unconstrained(count, seed=9)
    belief = Particles(z, np.full(count, 1 / count), {}, chains)
    return replace(posterior, belief=belief, method=bb.HMC())


def statuses(report):
    return report.numbers["status"].to_dict()


def test_an_exact_posterior_of_the_right_model_is_ok():
    report = bb.diagnose(bb.fit(bb.models.linear(), *regression(0)))
    assert (report.ok, report.faithful, report.fits, report.next_steps) == (True, True, True, [])
    assert "It is exact" in str(report)


@pytest.mark.parametrize("reference", [None, False])
@pytest.mark.parametrize(("factor", "word"), [(0.5, "too narrow"), (2.0, "too wide")])
def test_says_which_way_the_width_is_wrong(factor, word, reference):
    report = bb.diagnose(scaled(exact(0), factor), reference=reference)
    assert report.faithful is False
    assert not report
    assert word in report.checks[0].finding
    assert report.next_steps


def test_measures_the_error_of_the_sd():
    numbers = bb.diagnose(scaled(exact(0), 0.5)).checks[0].numbers
    assert [numbers["sd_ratio_min"], numbers["sd_ratio_max"]] == pytest.approx([0.5, 0.5], rel=0.1)


def test_right_marginals_with_wrong_correlations_fail():
    X, y = regression(0)
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    posterior = bb.fit(KNOWN_NOISE, X, y)
    factor = np.diag(np.linalg.norm(posterior.belief.factor, axis=1))
    report = bb.diagnose(replace(posterior, belief=replace(posterior.belief, factor=factor)))
    assert "too wide (the sd of the prediction" in report.checks[0].finding


@pytest.mark.parametrize(("count", "chains"), [(128, 1), (4000, 4)])
def test_judges_draws_that_have_no_density(count, chains):
    assert bb.diagnose(as_draws(exact(0), count, chains)).faithful
    narrow = bb.diagnose(as_draws(scaled(exact(0), 0.5), count, chains))
    assert narrow.faithful is False
    assert "too narrow" in narrow.checks[0].finding


def test_what_cannot_be_checked_is_never_ok():
    report = bb.diagnose(as_draws(exact(0), 128), reference=False)
    assert (report.ok, report.faithful, report.fits) == (False, None, None)
    assert set(statuses(report).values()) == {"not checked"}


def test_worn_out_and_broken_beliefs_fail():
    assert "8 effective draws" in str(bb.diagnose(as_draws(exact(0), 8)))
    assert bb.diagnose(scaled(exact(0), np.nan)).faithful is False


def test_chains_that_disagree_fail():
    posterior = as_draws(exact(0), 4000, chains=4)
    posterior.belief.z[:1000] += posterior.belief.z.std(0)
    check = bb.diagnose(posterior).checks[0]
    assert check.status == "fail"
    assert check.numbers["rhat"] > 1.05


def test_rejects_laplace_under_separation_and_accepts_hmc():
    laplace = bb.fit(SLOPE_ONLY, *SEPARATED)
    mean, sd, _ = slope_by_quadrature(*SEPARATED)
    for reference in (None, False):
        report = bb.diagnose(laplace, reference=reference)
        assert report.faithful is False
        assert report.checks[0].numbers["shift"] == pytest.approx((mean - 3.95) / sd, abs=0.12)
    report = bb.diagnose(bb.fit(SLOPE_ONLY, *SEPARATED, bb.HMC()))
    assert (report.ok, report.fits) == (True, None)
    assert "fits was not checked" in report.verdict


def test_rejects_laplace_and_hmc_on_centred_eight_schools():
    laplace, hmc = (
        bb.diagnose(bb.fit(centred_schools, *SCHOOLS, m)) for m in (bb.Laplace(), bb.HMC())
    )
    assert laplace.faithful is hmc.faithful is False
    assert "did not converge" in laplace.checks[0].finding
    assert "non-centred" in hmc.next_steps[0]
    assert "tau" in hmc.plot().axes[0].get_ylabel()
    plt.close("all")


def test_accepts_laplace_on_wells(data_dir):
    wells = pd.DataFrame(json.loads((data_dir / "posteriordb/data/wells_data.json").read_text()))
    X = wells[["dist", "arsenic", "educ", "assoc"]]
    report = bb.diagnose(bb.fit(bb.models.logistic(), X, wells["switched"], bb.Laplace()))
    assert (report.faithful, report.fits) == (True, True)


def test_leaving_one_out_matches_exact_refits():
    X, y = regression(1)
    posterior = bb.fit(KNOWN_NOISE, X, y)
    arguments = posterior.target, posterior.unconstrained(1000), posterior.rows
    left_out = float64(LeftOut.of)(*arguments, np.random.default_rng(0))
    precision = np.linalg.inv(9 * X @ X.T + 4 * np.eye(len(y)))
    variance = 1 / np.diag(precision)
    mean = y - precision @ y * variance
    np.testing.assert_allclose(left_out.mean, mean, atol=0.15)
    np.testing.assert_allclose(left_out.pit, stats.norm.cdf(y, mean, np.sqrt(variance)), atol=0.06)


@pytest.mark.parametrize(
    ("outcome", "failed", "advice"),
    [
        (lambda x, rng: x + rng.standard_t(2, x.size), "intervals", "Student-t"),
        (lambda x, rng: np.exp(x) + rng.normal(size=x.size), "predictions", "not linear"),
        (lambda x, rng: rng.random(x.size) < special.expit(x - 2), "intervals", "logistic"),
    ],
)
def test_a_wrong_model_fails_the_second_question_only(outcome, failed, advice):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    report = bb.diagnose(bb.fit(bb.models.linear(), X, outcome(X[:, 0], rng)))
    assert (report.ok, report.faithful, report.fits) == (False, True, False)
    assert statuses(report)[failed] == "fail"
    assert advice in " ".join(report.next_steps)


def test_a_model_that_finds_effects_in_noise_is_told_to_shrink():
    rng = np.random.default_rng(0)
    posterior = bb.fit(KNOWN_NOISE, rng.normal(size=(400, 100)), rng.normal(0, 2, 400))
    assert "narrower prior_scale" in bb.diagnose(posterior).next_steps[0]


def test_the_report_as_html_figure_and_tree():
    X, y = regression(0)
    names = ["<b>$a$ \\bad{</b>", "<i>$\\bad{$", "<u>$c \\bad$"]
    report = bb.diagnose(scaled(bb.fit(KNOWN_NOISE, pd.DataFrame(X, columns=names), y), 0.5))
    assert "weights[&lt;" in report._repr_html_()
    assert "weights[<" not in report._repr_html_()
    figure = report.plot()
    figure.canvas.draw()  # which would raise on the names, as mathtext
    assert len(figure.axes) == 4
    plt.close(figure)
    assert list(report.to_arviz()["posterior"]["feature"].values) == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": "nuts"}, "reference must be"),
        ({"reference": bb.HMC(chains=1)}, "chains of reference"),
        ({"seed": -1}, "seed must be"),
        ({"refrence": True}, "takes no refrence="),
        ({"log": pd.DataFrame()}, "is for an agent"),
        ({"subject": bb.CompTS()}, "takes a posterior"),
    ],
)
def test_refuses_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bb.diagnose(**{"subject": exact(0)} | arguments)


@pytest.mark.slow
@pytest.mark.parametrize("features", [1, 10])
def test_flags_wrong_widths_and_seldom_cries_wolf(features):
    def flagged(factor):
        reports = (bb.diagnose(scaled(exact(s, features), factor), seed=s) for s in range(100))
        return sum(not r.ok if factor == 1 else r.faithful is False for r in reports)

    halved, right, doubled = map(flagged, (0.5, 1, 2))
    print(f"{features} features, flagged of 100: halved {halved}, exact {right}, doubled {doubled}")
    assert min(halved, doubled) >= 90
    assert right <= 10


@pytest.mark.slow
def test_seldom_cries_wolf_on_a_hundred_odd_exact_draws():
    flagged = sum(not bb.diagnose(as_draws(exact(s), 128), seed=s).faithful for s in range(100))
    print(f"128 exact draws, flagged of 100: {flagged}")
    assert flagged <= 10


@pytest.mark.slow
def test_separation_over_a_hundred_seeds():
    def flagged(method):
        fits = ((bb.fit(SLOPE_ONLY, *SEPARATED, method, seed), seed) for seed in range(100))
        return sum(not bb.diagnose(posterior, seed=seed).ok for posterior, seed in fits)

    laplace, auto = flagged(bb.Laplace()), flagged(bb.Auto())
    print(f"separation, flagged of 100: Laplace {laplace}, Auto {auto}")
    assert laplace >= 90
    assert auto <= 10


@pytest.mark.slow
def test_nuts_overrules_khat_in_high_dimensions():
    posterior = scaled(bb.fit(KNOWN_NOISE, *regression(0, features=100, rows=200)), 0.85)
    assert bb.diagnose(posterior, reference=False).faithful is None
    check = bb.diagnose(posterior).checks[0]
    assert check.numbers["khat"] > 0.7
    assert check.status == "ok"
