"""Does the model fit? Each row is predicted from the others, by Pareto-smoothed leave-one-out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandits._backend import pick, seed_words, to_numpy
from bayesbandits.data.rows import Rows
from bayesbandits.diagnostics.check import Check
from bayesbandits.inference import predictive
from bayesbandits.inference.importance import MOST_KHAT
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.target import Target

DRAWS, CHUNK = 1000, 256
LEAST_ROWS, MOST_ROWS = 20, 3000
LEAST_WEIGHT = 0.25  # under forgetting, lighter rows describe a world that may have passed
MOST_UNSTABLE = 0.1  # the share of rows whose leave-one-out weights may fail
REPLICATES, BINS = 999, 10
# A fault must be both beyond chance and large enough to matter: with many rows, all are the first.
LEVEL = 0.005
MOST_PIT_GAP, MOST_BIAS = 0.03, 0.1


class Pointwise(NamedTuple):
    """The parts of `predictive.pointwise`, on the host."""

    fit: np.ndarray
    simulated: np.ndarray
    mean: np.ndarray


def pointwise(target: Target, z: np.ndarray, rows: Rows, seed: int) -> Pointwise:
    """Evaluate rows at 1,000 of the draws z, in pieces of one shape that compiles once."""
    z, count = z[np.linspace(0, len(z) - 1, DRAWS).astype(int)], len(rows.y)
    pieces = []
    for first in range(0, count, CHUNK):
        piece = pick(rows, np.minimum(first + np.arange(CHUNK), count - 1))
        pieces.append(to_numpy(_pointwise(target, z, piece, seed_words(seed, first))))
    return Pointwise(*(np.hstack(parts)[:, :count] for parts in zip(*pieces, strict=True)))


_pointwise = jax.jit(predictive.pointwise)


class LeftOut(NamedTuple):
    """Each row (n,) as the other rows predict it.

    Attributes:
        pit: The predicted chance of an outcome below y, with ties broken at random.
        guess: One draw of the mean response. Rows are grouped by it, not by `mean`: where the
            predictions hardly differ, leaving a row out would sort them by their own y.
        replicates: Simulated outcomes (n, REPLICATES).
        is_unstable: Whether the row is too influential to be left out by weighting.
    """

    y: np.ndarray
    pit: np.ndarray
    mean: np.ndarray
    guess: np.ndarray
    replicates: np.ndarray
    is_unstable: np.ndarray

    @classmethod
    def of(cls, target: Target, z: np.ndarray, rows: Rows, rng: np.random.Generator) -> "LeftOut":
        """From draws z of the posterior given all rows."""
        from arviz_stats.base import array_stats

        fit, simulated, mean = (a.T for a in pointwise(target, z, rows, int(rng.integers(2**32))))
        # ArviZ negates its input, and refuses the constant weights of a row that is certain.
        fit = rows.weight[:, None] * np.clip(fit, -1e100, None) + 1e-9 * rng.random(fit.shape)
        with np.errstate(all="ignore"):
            log_weights, khat = array_stats.psislw(fit)
        weights, y = np.nan_to_num(np.exp(log_weights), nan=1 / DRAWS), rows.y[:, None]
        below, tied = (np.sum(weights * hit, axis=1) for hit in (simulated < y, simulated == y))
        pit = (DRAWS * below + rng.random(len(y)) * (DRAWS * tied + 1)) / (DRAWS + 1)
        picks = np.array([rng.choice(DRAWS, REPLICATES, p=w / w.sum()) for w in weights])
        return cls(
            rows.y,
            pit,
            np.sum(weights * mean, axis=1),
            np.take_along_axis(mean, picks[:, :1], axis=1)[:, 0],
            np.take_along_axis(simulated, picks, axis=1),
            ~(khat <= MOST_KHAT) & (weights.max(1) > 0.05),
        )


class Reliability(NamedTuple):
    """For groups of rows with like predictions: the mean prediction and outcome, and 95% bounds."""

    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Wording(NamedTuple):
    """How to report one grouping of the rows; `failed` takes a prediction and an outcome."""

    passed: str
    failed: str
    advice: str


BY_PREDICTION = Wording(
    "Mean outcomes match low and high predictions",
    "Where the model predicts {:.3g}, outcomes average {:.3g}",
    "Add the missing features or interactions, or try a model that is not linear.",
)
BY_PERIOD = Wording(
    "Early and late outcomes match their predictions",
    "In one period the model predicts {:.3g}, and outcomes average {:.3g}",
    "The world seems to change: give the policy a half_life=, or a shorter one.",
)
OVERFITTING = (
    "The predictions vary far more than the outcomes do: use fewer features, or a narrower "
    "prior_scale."
)


class Fit(NamedTuple):
    """The checks of one model, and what their plots need."""

    checks: list[Check]
    pit: np.ndarray | None = None
    reliability: Reliability | None = None


def check_fit(
    name: str, blocks: Sequence[tuple[Posterior, np.ndarray | None]], seed: int, in_order: bool
) -> Fit:
    """Check a model on the latest rows of its blocks, each with draws from its true posterior.

    With `in_order`, the rows are known to be in order of time, and drift is checked too.
    """

    def unchecked(finding: str, advice: str = "") -> Fit:
        return Fit([Check("fit", f"{name} predictions".strip(), "not checked", finding, advice)])

    recent = [np.flatnonzero(posterior.rows.weight >= LEAST_WEIGHT) for posterior, _ in blocks]
    if (total := sum(map(len, recent))) < LEAST_ROWS:
        return unchecked(f"It needs {LEAST_ROWS} rows, and has {total}.")
    rng, parts = np.random.default_rng(seed), []
    for (posterior, truth), index in zip(blocks, recent, strict=True):
        if not len(index):
            continue
        if truth is None:
            return unchecked("It needs draws from the true posterior, and none can be trusted.")
        rows = pick(posterior.rows, index[-(len(index) * MOST_ROWS // total + 1) :])
        parts.append(LeftOut.of(posterior.target, truth, rows, rng))
    left_out = LeftOut(*map(np.concatenate, zip(*parts, strict=True)))
    if (share := left_out.is_unstable.mean()) > MOST_UNSTABLE:
        finding = (
            f"{share:.0%} of the rows sway the posterior too much to be left out by weighting."
        )
        return unchecked(finding, "Check again with more rows, or with fewer parameters.")
    title = f"{name} {{}}".strip().format
    checks, curve, pit = [], None, None
    if np.isfinite(left_out.mean).all():
        by_guess = np.array_split(np.argsort(left_out.guess), min(BINS, len(left_out.y) // 10))
        check, curve = _check_means(title("predictions"), left_out, by_guess, BY_PREDICTION)
        checks.append(check)
        if in_order and (periods := _periods([len(part.y) for part in parts])):
            checks.append(_check_means(title("drift"), left_out, periods, BY_PERIOD)[0])
    # The mean of a 0/1 outcome is its whole distribution.
    if not np.isin(left_out.replicates, (0, 1)).all():
        checks.append(_check_pit(title("intervals"), left_out))
        pit = left_out.pit
    return Fit(checks, pit, curve)


def _periods(sizes: Sequence[int]) -> list[np.ndarray]:
    """Each block's rows in up to four periods. Blocks stay apart: opposite drifts would cancel."""
    blocks = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    counts = [min(4, len(block) // LEAST_ROWS) for block in blocks]
    pairs = zip(blocks, counts, strict=True)
    return [period for block, n in pairs if n > 1 for period in np.array_split(block, n)]


def _check_means(
    name: str, rows: LeftOut, groups: Sequence[np.ndarray], wording: Wording
) -> tuple[Check, Reliability]:
    """Test whether each group's mean outcome is as near its prediction as the model expects."""
    sizes = np.array([len(group) for group in groups])
    predicted, observed, simulated = (
        np.array([values[group].mean(0) for group in groups])
        for values in (rows.mean, rows.y, rows.replicates)
    )
    # The first column is what happened, and the rest what the model would have produced.
    gaps = np.column_stack([observed, simulated]) - simulated.mean(1, keepdims=True)
    distances = np.sum(gaps**2 / (gaps.var(1, keepdims=True) + 1e-300), axis=0)
    p_value = np.mean(distances >= distances[0])
    squares = sizes @ gaps**2 / sizes.sum()
    noise = np.mean((rows.y - rows.mean) ** 2) + 1e-300
    bias = np.sqrt(max(squares[0] - squares[1:].mean(), 0) / noise)
    numbers = {"rows": sizes.sum(), "p_value": p_value, "bias": bias}
    curve = Reliability(predicted, observed, *np.quantile(simulated, [0.025, 0.975], axis=1))
    support = f"(p = {p_value:.2g}, {sizes.sum():,} rows)."
    if p_value > LEVEL or bias <= MOST_BIAS:
        amount = "chance" if p_value > LEVEL else f"{bias:.2f} noise sds"
        finding = f"{wording.passed}, to within {amount} {support}"
        return Check("fit", name, "ok", finding, "", numbers), curve
    worst = np.argmax(abs(gaps[:, 0]))
    finding = wording.failed.format(predicted[worst], observed[worst])
    spread = predicted - predicted.mean()
    overfits = wording is BY_PREDICTION and spread @ observed < spread @ spread / 2
    advice = OVERFITTING if overfits else wording.advice
    return Check("fit", name, "fail", f"{finding} {support}", advice, numbers), curve


def _check_pit(name: str, rows: LeftOut) -> Check:
    from arviz_stats.base import array_stats

    pit, count = np.sort(rows.pit), len(rows.pit)
    p_value = float(array_stats.uniformity_test(pit, method="pot_c")[0])
    gap = abs(pit - (np.arange(count) + 0.5) / count).max()
    covered: dict[str, Any] = {f"coverage_{k}": np.mean(abs(pit - 0.5) < k / 200) for k in (50, 90)}
    finding = (
        "50% and 90% intervals hold {coverage_50:.0%} and {coverage_90:.0%} of the outcomes "
    ).format_map(covered) + f"(PIT uniformity {_p_text(p_value)})."
    numbers = {"rows": count, "p_value": p_value, "pit_gap": gap} | covered
    if p_value > LEVEL or gap <= MOST_PIT_GAP:
        return Check("fit", name, "ok", finding, "", numbers)
    return Check("fit", name, "fail", finding, _likelihood_advice(rows.y), numbers)


def _p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _likelihood_advice(y: np.ndarray) -> str:
    if np.isin(y, (0, 1)).all():
        return "The outcomes are all 0 or 1: use bb.models.logistic()."
    if np.all((y >= 0) & (y % 1 == 0)):
        return "The outcomes are counts: use bb.models.poisson(), or else a negative binomial."
    if np.mean(y == 0) > 0.1:
        return "Many outcomes are exactly 0: use a zero-inflated likelihood."
    return (
        "The noise has another size or shape than the model's. Let the model learn its scale, or "
        "change the likelihood: Student-t suits outliers."
    )
