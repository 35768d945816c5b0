"""`bb.compare_inference`: several methods on one model and table, against reference NUTS."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import float64, pick
from bayesbandits.data.rows import Data
from bayesbandits.diagnostics import evidence
from bayesbandits.diagnostics.contrast import DRAWS, Contrast, limits_for
from bayesbandits.diagnostics.evidence import Mixing, Quantities
from bayesbandits.diagnostics.reference import check_reference
from bayesbandits.inference.batch import Compiled, compiled_for, fit_target
from bayesbandits.inference.choice import as_method, method_for
from bayesbandits.inference.importance import Errors, Weighted
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.posterior import Posterior
from bayesbandits.inference.problem import prepare

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

PIECE = 256  # rows scored at a time


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `bb.compare_inference` measured.

    Attributes:
        table: A row for each method; see `summary`.
        posteriors: Each method's posterior, by name.
        reference: The posterior under reference NUTS.
        mixing: The reference's R-hat, ESS and divergences.
        contrasts: Each method's errors in every parameter and some predictions.
    """

    table: "pandas.DataFrame"
    posteriors: dict[str, Posterior]
    reference: Posterior
    mixing: Mixing
    contrasts: dict[str, Contrast]

    def summary(self) -> "pandas.DataFrame":
        """A row for each method. Parameters are compared unconstrained, in reference sds.

        - `faithful`: whether it is within the limits of `bb.diagnose`; missing if the reference
          itself cannot be trusted.
        - `mean_error`, `sd_error`: the largest error of a mean, and relative error of an sd.
        - `sd_ratio`: the median of sd / reference sd; below 1 is too narrow.
        - `wasserstein`: the distance between marginals, averaged over parameters.
        - `khat`: Pareto k-hat, for methods that have a density.
        - `elpd`, `elpd_se`: the log predictive density of held-out rows, summed over folds.
        - `seconds`, `compile_seconds`: the time of one fit, and of compiling it first.
        """
        return self.table.copy()

    def __repr__(self) -> str:
        return f"{self._caption}\n{self.table.round(3).to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._caption}</p>{self.table.round(3).to_html()}"

    @property
    def _caption(self) -> str:
        warning = " It cannot be trusted, so neither can the errors." * (not self.mixing.is_healthy)
        return f"Against reference NUTS ({self.mixing}).{warning}"

    def plot(self) -> "Figure":
        """The parameter on which the methods differ most, all their errors, and error by time."""
        from bayesbandits.diagnostics.report_plot import TRUE, density, error_axes, styled

        size, contrasts = self.reference.target.size, list(self.contrasts.values())
        worst = np.argmax(np.sum([np.log1p(c.severity[:size]) for c in contrasts], axis=0))
        true = self.reference.unconstrained(DRAWS)[:, worst]
        with styled(11, 3.3) as figure:
            left, middle, right = figure.subplots(1, 3)
            handles = [density(left, (true - true.mean()) / true.std(), TRUE, "", fill=True)]
            for i, (name, posterior) in enumerate(self.posteriors.items()):
                held = (posterior.unconstrained(DRAWS)[:, worst] - true.mean()) / true.std()
                handles.append(density(left, held, f"C{i}", ""))
                middle.scatter(*contrasts[i].errors, s=16, color=f"C{i}", alpha=0.7, linewidths=0)
                right.scatter(*self.table.loc[name, ["seconds", "wasserstein"]], color=f"C{i}")
            left.set(title="Where they differ most", ylabel="Density", yticks=[], ylim=(0, None))
            left.set(xlabel=f"{contrasts[0].labels[worst]} (true sds)")
            errors = zip(*(contrast.errors for contrast in contrasts), strict=True)
            error_axes(middle, Errors(*map(np.concatenate, errors)))
            middle.set_title("Parameters and predictions")
            right.set(title="Accuracy and cost", xlabel="Seconds a fit", xscale="log")
            right.set(ylabel="Wasserstein distance (true sds)", ylim=(0, None))
            right.margins(0.15)
            right.xaxis.set_major_formatter("{x:g}")
            right.xaxis.set_minor_formatter("")
            names = ["reference NUTS", *map(str, self.posteriors)]
            figure.legend(handles, names, loc="outside right upper")
        return figure


@float64
def compare_inference(
    model: Any,
    X: Any,
    y: Any,
    methods: Mapping[str, Any],
    seed: int = 0,
    *,
    reference: HMC | None = None,
    folds: int | None = 5,
    action: Any = None,
) -> Comparison:
    """Fit `model` by each method, and measure each against reference NUTS.

    ELPD comes from refitting on folds. Leave-one-out by weighting assumes exact draws, and would
    flatter a posterior that is too narrow.

    Args:
        model: A built-in model or a NumPyro function `model(x, y=None)`.
        X: The features, as for `bb.fit`.
        y: Outcomes (n,).
        methods: Inference methods by name.
        seed: The seed of the fits and the folds.
        reference: The NUTS run to measure against. None: `bb.HMC(draws=2500, warmup=1000)`.
        folds: The folds behind ELPD; each costs one more fit of every method. None skips it.
        action: For a model that is fitted jointly across actions, the action (n,) of each row.

    Examples:
        >>> model = bb.models.linear(prior_scale=1.0, noise_scale=1.0, intercept=False)
        >>> methods = {"exact": bb.ClosedForm(), "narrow": bb.Tempered(bb.ClosedForm(), 0.5)}
        >>> found = bb.compare_inference(model, [[1.0]] * 3, [1.0, 2.0, 3.0], methods, folds=None)
        >>> found.summary()["faithful"].tolist()
        [True, False]
    """
    import pandas

    if not isinstance(methods, Mapping) or not methods:
        raise TypeError(f"methods must be a dict such as {{'HMC': bb.HMC()}}, got {methods!r}.")
    check_reference(reference)
    nuts = HMC(draws=2500, warmup=1000) if reference is None else reference
    seed = _checks.count("seed", seed, least=0)
    folds = None if folds is None else _checks.count("folds", folds, least=2)
    problem = prepare(model, X, y, action)
    target, rows = problem.target, problem.rows
    named = {k: method_for(target, as_method(m, f"methods[{k!r}]")) for k, m in methods.items()}
    data, posteriors, measured, contrasts = Data.of(rows), {}, {}, {}
    for name, method in named.items():
        began = time.perf_counter()
        compiled = compiled_for(method, target, data)
        ready = time.perf_counter()
        belief = fit_target(compiled, target, data, seed)
        times = {"seconds": time.perf_counter() - ready, "compile_seconds": ready - began}
        posteriors[name] = posterior = problem.posterior(belief, method)
        weighted = evidence.importance(posterior, data, seed)
        khat = np.nan if weighted is None else float(weighted.khat)
        measured[name] = {"khat": khat} | _elpd(compiled, posterior, folds, seed) | times
    truth = evidence.reference(posterior, data, evidence.modes(posterior, data, seed), nuts, seed)
    chains: Any = truth.belief
    mixing, quantities = Mixing.of(chains), Quantities.of(truth)
    for name, posterior in posteriors.items():
        held, true = posterior.unconstrained(DRAWS, seed), Weighted.evenly(chains.z)
        limits = limits_for(posterior.belief, len(chains.z), len(quantities.labels))
        contrasts[name] = Contrast.of(quantities, held, true, limits)
        faithful = {"faithful": not contrasts[name].faults if mixing.is_healthy else None}
        measured[name] = faithful | _errors(contrasts[name], held, chains.z) | measured[name]
    table = pandas.DataFrame(list(measured.values()), pandas.Index(list(measured), name="method"))
    return Comparison(table, posteriors, truth, mixing, contrasts)


def _errors(contrast: Contrast, held: np.ndarray, true: np.ndarray) -> dict[str, float]:
    from scipy.stats import wasserstein_distance

    shift, ratio = (part[: held.shape[1]] for part in contrast.errors)
    distances = [wasserstein_distance(a, b) / b.std() for a, b in zip(held.T, true.T, strict=True)]
    return {
        "mean_error": abs(shift).max(),
        "sd_error": abs(ratio - 1).max(),
        "sd_ratio": np.median(ratio),
        "wasserstein": np.mean(distances),
    }


def _elpd(compiled: Compiled, posterior: Posterior, folds: int | None, seed: int) -> dict[str, Any]:
    """The log predictive density of each row under a fit to the other folds, summed."""
    rows, count = posterior.rows, len(posterior.rows.y)
    if folds is None or count < 2:
        return {"elpd": np.nan, "elpd_se": np.nan}
    fold = np.random.default_rng(seed).permutation(count) % folds
    scores = []
    for k in np.unique(fold):
        data = evidence.padded(pick(rows, fold != k), count)
        belief = fit_target(compiled, posterior.target, data, seed)
        z, index = (
            replace(posterior, belief=belief).unconstrained(DRAWS, seed),
            np.flatnonzero(fold == k),
        )
        for first in range(0, len(index), PIECE):
            piece = index[first : first + PIECE]
            score = _log_predictive(posterior.target, z, pick(rows, np.resize(piece, PIECE)))
            scores += np.asarray(score)[: len(piece)].tolist()
    return {"elpd": np.sum(scores), "elpd_se": np.std(scores) * np.sqrt(count)}


@jax.jit
def _log_predictive(target: Any, z: Any, rows: Any) -> Any:
    fit = jax.vmap(jax.vmap(target.log_likelihood, (None, 0)), (0, None))(z, rows)
    return jax.nn.logsumexp(fit, axis=0) - np.log(len(z))
