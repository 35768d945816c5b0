import json
from dataclasses import replace

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hard_cases import (
    SCHOOLS,
    SEPARATED,
    SLOPE_ONLY,
    TWO_ROOTS,
    bump,
    bump_rows,
    centred_schools,
    slope_by_quadrature,
    two_roots,
)

import bayesbandits as bb
from bayesbandits.inference import Particles
from bayesbandits.inference.newton import climb
from models.neural_network import neural_network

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
    laplace = bb.fit(SLOPE_ONLY, *SEPARATED, bb.Laplace())
    mean, sd, _ = slope_by_quadrature(*SEPARATED)
    for reference in (None, False):
        report = bb.diagnose(laplace, reference=reference)
        assert report.faithful is False
        assert report.checks[0].numbers["shift"] == pytest.approx((mean - 3.95) / sd, abs=0.12)
    assert "bb.HMC()" in report.next_steps[0]
    report = bb.diagnose(bb.fit(SLOPE_ONLY, *SEPARATED, bb.HMC()))
    assert (report.ok, report.fits) == (True, None)
    assert "which was not checked" in report.verdict


@pytest.mark.slow
def test_rejects_laplace_and_hmc_on_centred_eight_schools():
    laplace, hmc = (
        bb.diagnose(bb.fit(centred_schools, *SCHOOLS, m)) for m in (bb.Laplace(), bb.HMC())
    )
    assert laplace.faithful is hmc.faithful is False
    assert "did not converge" in laplace.checks[0].finding
    assert "non-centred" in hmc.next_steps[0]
    assert "tau" in hmc.plot().axes[0].get_ylabel()
    plt.close("all")


def test_accepts_laplace_on_wells_and_finds_that_arsenic_bends(data_dir):
    wells = pd.DataFrame(json.loads((data_dir / "posteriordb/data/wells_data.json").read_text()))
    X = wells[["dist", "arsenic", "educ", "assoc"]]
    report = bb.diagnose(bb.fit(bb.models.logistic(), X, wells["switched"], bb.Laplace()))
    assert (report.faithful, report.fits) == (True, False)
    assert "change with arsenic" in report.checks[1].finding
    X = X.assign(arsenic=np.log(X["arsenic"]))
    assert bb.diagnose(bb.fit(bb.models.logistic(), X, wells["switched"], bb.Laplace())).ok


def test_an_error_of_width_alone_leaves_decisions_safe():
    narrow, collapsed = (bb.diagnose(scaled(exact(0), factor)) for factor in (0.5, 0.1))
    assert (narrow.safe_to_decide, narrow.safe_to_quote) == (True, False)
    assert narrow.verdict.startswith("Safe to decide with, but not to quote intervals from")
    assert (collapsed.safe_to_decide, collapsed.safe_to_quote) == (False, False)
    assert collapsed.verdict.startswith("Not safe")


@pytest.mark.parametrize(
    ("reference", "words"),
    [(False, "dispersed starts"), pytest.param(None, "(centre is", marks=pytest.mark.slow)],
)
def test_a_fit_at_the_wrong_mode_fails_though_its_weights_are_even(reference, words):
    right = bb.fit(bump, *bump_rows(0), bb.Laplace())
    with jax.enable_x64(True):
        local = jax.jit(climb)(right.target, right.data, np.array([-0.5, -0.5, 0.3, 0])).gaussian
    wrong = replace(right, belief=jax.tree.map(np.asarray, local))
    assert wrong.info["converged"]
    assert wrong.draws()["centre"].mean() < 6
    assert bb.diagnose(right).ok
    report = bb.diagnose(wrong, reference=reference)
    assert report.safe_to_decide is False
    assert words in report.checks[0].finding
    assert "another mode" in report.checks[0].finding


@pytest.mark.slow
def test_a_mode_that_is_left_out_is_a_fault_only_if_it_predicts_otherwise():
    X, y = TWO_ROOTS
    alike = bb.diagnose(bb.fit(two_roots, X, y, bb.Laplace()))
    assert (alike.checks[0].status, alike.faithful) == ("note", True)
    assert "not for its parameters" in alike.verdict
    # One row at x = 0.5 tells the modes apart, and lies midway between what they predict.
    apart = bb.fit(two_roots, np.append(X[1:], [[0.5]], 0), np.append(y[1:], 0.75), bb.Laplace())
    assert bb.diagnose(apart).faithful is False


@pytest.mark.slow
def test_a_neural_network_is_judged_by_its_predictions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    posterior = bb.fit(neural_network, X, np.sin(2 * X[:, 0]) + rng.normal(0, 0.3, 60), bb.HMC())
    report = bb.diagnose(posterior)
    assert report.checks[0].numbers["rhat"] > 1.01
    assert (report.checks[0].status, report.ok, report.fits) == ("note", True, True)
    z = posterior.belief.z.copy()
    z[:1000, posterior.target.coordinates.index("intercept")] += 0.3
    astray = replace(posterior, belief=replace(posterior.belief, z=z))
    assert bb.diagnose(astray, reference=False).faithful is False


def test_the_report_as_html_figure_and_tree():
    X, y = regression(0)
    names = ["<b>$a$ \\bad{</b>", "<i>$\\bad{$", "<u>$c \\bad$"]
    report = bb.diagnose(scaled(bb.fit(KNOWN_NOISE, pd.DataFrame(X, columns=names), y), 0.5))
    assert "weights[&lt;" in report._repr_html_()
    assert "weights[<" not in report._repr_html_()
    figure = report.plot()
    figure.canvas.draw()  # which would raise on the names, as mathtext
    assert len(figure.axes) == 5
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
def test_seldom_cries_wolf_on_a_hundred_odd_exact_draws():
    flagged = sum(not bb.diagnose(as_draws(exact(s), 128), seed=s).faithful for s in range(100))
    print(f"128 exact draws, flagged of 100: {flagged}")
    assert flagged <= 10


@pytest.mark.slow
def test_the_gradient_and_nuts_overrule_khat_in_high_dimensions():
    posterior = bb.fit(KNOWN_NOISE, *regression(0, features=100, rows=200))
    check = bb.diagnose(scaled(posterior, 0.85), reference=False).checks[0]
    assert (check.numbers["khat"] > 0.7, check.status) == (True, "ok")
    assert check.numbers["discrepancy"] == pytest.approx(1 - 0.85**2, abs=0.05)
    belief = scaled(posterior, 0.82).belief
    for sds, faithful in [(0.35, True), (0.8, False)]:
        step = belief.factor @ belief.factor[0] / np.linalg.norm(belief.factor[0]) / 0.82
        moved = replace(posterior, belief=replace(belief, mean=belief.mean + sds * step))
        assert bb.diagnose(moved, reference=False).faithful is None
        assert bb.diagnose(moved).faithful is faithful
