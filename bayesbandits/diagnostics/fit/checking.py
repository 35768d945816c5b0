"""All the checks of one model's fit, on draws from its true posterior.

Those draws keep an error of the inference from being blamed on the model.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesbandits._backend import pick
from bayesbandits.diagnostics.check import Check
from bayesbandits.diagnostics.fit import wild_rows
from bayesbandits.diagnostics.fit.left_out import LeftOut
from bayesbandits.diagnostics.fit.means import LEAST_ROWS, Curve, check_means
from bayesbandits.diagnostics.fit.noise import check_noise, check_outcomes
from bayesbandits.diagnostics.fit.wild_rows import Naming
from bayesbandits.inference.posterior import Posterior

MOST_ROWS, MOST_NUMBERS = 5000, 2_000_000  # the latest rows that are predicted, and × features
LEAST_WEIGHT = 0.25  # under forgetting, lighter rows describe a world that may have passed
MOST_UNSTABLE = 0.1  # the share of rows whose leave-one-out weights may fail


@dataclass(frozen=True)
class Fit:
    """The checks of one model, and what their plots need."""

    checks: list[Check]
    curves: dict[str, Curve] = field(default_factory=dict)
    pit: np.ndarray | None = None

    @property
    def bias(self) -> float:
        """The root mean square error of the means, by the checks that failed."""
        failed = [check for check in self.checks if check.status == "fail"]
        return float(np.linalg.norm([check.numbers.get("bias", 0.0) for check in failed]))


class Setting(NamedTuple):
    """What is known of a model's rows beside the rows themselves.

    Attributes:
        in_order: Whether they are in order of time, so that drift can be checked.
        naming: A row's name, such as its decision's id.
        least_bias: An error of the mean that never matters.
    """

    in_order: bool = False
    naming: Naming = lambda row: None
    least_bias: float = 0.0


class _Part(NamedTuple):
    """One action's recent rows, and the `_evidence` of all that it has had."""

    action: Any
    block: Any
    recent: np.ndarray
    evidence: float


def check_fit(
    blocks: Mapping[Any, Posterior], truths: Mapping[Any, Any], setting: Setting, seed: int
) -> Fit:
    """Check a model's blocks, each with its true draws of z or None. A sole block's key is None."""
    first = next(iter(blocks.values()))
    names, wild = _names(first), []
    parts: list[_Part] = []
    for key, posterior in blocks.items():
        z = posterior.unconstrained(seed=seed) if truths[key] is None else truths[key]
        scope = "" if key is None else f" of {key!r}"
        found, index = wild_rows.find(posterior, z, names, setting.naming, scope)
        wild += found
        parts += _parts(key, posterior, index)
    checks = [wild_rows.check_rows(wild)] if wild else []

    def unchecked(finding: str, advice: str = "") -> Fit:
        return Fit([*checks, Check("fit", "predictions", "not checked", finding, advice)])

    if (total := sum(len(part.recent) for part in parts)) < LEAST_ROWS:
        return unchecked(f"It needs {LEAST_ROWS} rows, and has {total}.")
    if _has_failed(checks):  # every other symptom would be this one's
        return Fit(checks)
    if not first.target.simulates_y:
        return unchecked("The model cannot simulate its outcomes, as when some are censored.")
    if any(truths[part.block] is None for part in parts):
        return unchecked("It needs draws from the true posterior, and none can be trusted.")
    rng, most = np.random.default_rng(seed), min(MOST_ROWS, MOST_NUMBERS // (len(names) + 1))
    actions = {}
    for part in parts:
        posterior, latest = (
            blocks[part.block],
            part.recent[-(len(part.recent) * most // total + 1) :],
        )
        rows = pick(posterior.rows, latest)
        actions[part.action] = LeftOut.of(posterior.target, truths[part.block], rows, rng)
    everything = LeftOut.joined(list(actions.values()))
    if (share := everything.is_unstable.mean()) > MOST_UNSTABLE:
        finding = (
            f"{share:.0%} of the rows sway the posterior too much to be left out by weighting."
        )
        return unchecked(finding, "Check again with more rows, or with fewer parameters.")
    curves: dict[str, Curve] = {}
    if first.target.has_mean:
        found_means, curves = check_means(actions, names, setting.in_order, setting.least_bias)
        checks += found_means
    # The mean of a 0/1 outcome is its whole distribution.
    if first.target.is_binary:
        return Fit(checks, curves)
    # A wrong mean looks like noise of the wrong size, and that like noise of the wrong shape.
    if curves and not _has_failed(checks):
        shares = {p.action: _evidence(actions[p.action].weight) / p.evidence for p in parts}
        checks += check_noise(actions, shares)
    if np.ptp(everything.y) > 0 and not _has_failed(checks):
        checks.append(check_outcomes(everything))
    return Fit(checks, curves, everything.pit)


def _has_failed(checks: list[Check]) -> bool:
    return any(check.status == "fail" for check in checks)


def _parts(key: Any, posterior: Posterior, wild: np.ndarray) -> Iterator[_Part]:
    rows = posterior.rows
    is_heavy = rows.weight >= LEAST_WEIGHT * min(1, rows.weight.max(initial=0))
    is_recent = np.maximum.accumulate(is_heavy)  # a later row may be light for other reasons
    is_recent[wild] = False
    codes = rows.action if posterior.target.is_joint else np.zeros_like(rows.action)
    folded = 0.0 if posterior.folded is None else float(posterior.folded.weight)
    growth = 1 + folded / (rows.weight.sum() + 1e-300)
    for code in np.unique(codes[is_recent]).tolist():
        action = key
        if posterior.target.is_joint:
            action = posterior.actions[code] if posterior.actions else code
        evidence = growth * _evidence(rows.weight[codes == code])
        yield _Part(action, key, np.flatnonzero(is_recent & (codes == code)), evidence)


def _evidence(weight: np.ndarray) -> float:
    """What rows of these weights add to `LeftOut.influence`, in rows of weight 1."""
    return np.sum(weight * np.minimum(weight, 1))


def _names(posterior: Posterior) -> list[str]:
    """The name of each column of x, which may hold more than the model sees."""
    width = posterior.rows.x.shape[1]
    known = [n for n in (posterior.inputs, posterior.target.columns) if n and len(n) == width]
    return list(known[0]) if known else [f"x{j}" for j in range(width)]
