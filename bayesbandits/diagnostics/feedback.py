"""Checks of what an agent is told: whether only successes come back, and confounded overrides."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from bayesbandits._backend import pick
from bayesbandits.data.rows import Rows
from bayesbandits.diagnostics.check import LEVEL, Check
from bayesbandits.diagnostics.past import Past
from bayesbandits.diagnostics.pointwise import DRAWS, pointwise
from bayesbandits.inference.posterior import Posterior

LEAST_ROUNDS = 10
MANY_MISSING, MOSTLY_MISSING = 0.3, 0.8  # shares of decisions with no reward
WINDOW = (
    "If a failure is never reported, create the agent with reward_window= (the seconds that a "
    "success can take) and default_reward=0, so that silence counts as 0. In a log, fill in the 0s."
)


def check_successes(
    rewards: Sequence[Posterior], stats: Mapping[str, int], are_overdue: bool
) -> list[Check]:
    """Look for rewards that are all positive while many are missing.

    `stats` are the agent's, and `are_overdue` is its own view that the missing ones will not come.
    """
    y = np.concatenate([posterior.rows.y for posterior in rewards])
    rounds = sum(stats.get(name, 0) for name in ("decisions", "fitted", "skipped"))
    missing = 1 - stats.get("rewards", 0) / max(rounds, 1)
    if len(y) < LEAST_ROUNDS or y.min() <= 0 or missing < MANY_MISSING:
        return []
    values = f"{y[0]:g}" if np.ptp(y) == 0 else "positive"
    finding = (
        f"All {len(y):,} rewards are {values}, and {missing:.0%} of decisions have none. If only "
        "successes are reported, the agent cannot see how often an action fails, and needs a "
        "reward_window."
    )
    # Amounts, unlike clicks, may well all be positive and missing at random, or on their way.
    is_fault = np.ptp(y) == 0 or (missing >= MOSTLY_MISSING and are_overdue)
    numbers = {"rows": len(y), "missing": missing}
    return [
        Check("fit", "missing rewards", "fail" if is_fault else "note", finding, WINDOW, numbers)
    ]


def check_variety(blocks: Iterable[Posterior]) -> list[Check]:
    """Look for outcomes that are all one success. A posterior does not know what was left out."""
    y = np.concatenate([posterior.rows.y for posterior in blocks])
    if len(y) < LEAST_ROUNDS or y.min() <= 0 or np.ptp(y) > 0:
        return []
    finding = f"All {len(y):,} outcomes are {y[0]:g}, as if only successes were recorded."
    return [Check("fit", "missing rewards", "note", finding, WINDOW, {"rows": len(y)})]


def check_confounding(
    core: Any, past: Past, rewards: Sequence[Posterior], labels: Sequence[Any] | None, seed: int
) -> Check:
    """Test whether a taken action pays the same when it was proposed as when it was imposed.

    Rewards are compared as residuals from the reward model, so the features are allowed for. Each
    named action is tested apart, because opposite biases would cancel.
    """
    name, (rounds, followed) = "overrides", past.rounds()
    group = rounds.action if labels else np.zeros_like(rounds.action)
    found = []
    for k in np.unique(group):
        complied = followed[group == k]
        if (fewer := min(complied.sum(), (~complied).sum())) >= LEAST_ROUNDS:
            posterior = rewards[k if len(rewards) > 1 else 0]
            gap, error = _residual_gap(posterior, pick(rounds, group == k), complied, seed)
            found.append((2 * special.stdtr(fewer - 1, -abs(gap) / error), gap, error, k))
    if not found:
        finding = (
            f"It needs {LEAST_ROUNDS} complied and {LEAST_ROUNDS} overridden rounds in which the "
            "same action was taken and its reward is known."
        )
        advice = "If the agent was fitted on a log, pass it: bb.diagnose(agent, log=log)."
        return Check("fit", name, "not checked", finding, advice * (not len(group)))
    p_value, gap, error, k = min(found)
    p_value = min(1.0, p_value * len(found))
    numbers = {"rows": len(group), "p_value": p_value, "gap": gap, "gap_se": error}
    subject = f"Action {labels[k]!r}" if labels else "A taken action"
    size = f"{abs(gap):.2g} ± {error:.2g} {'more' if gap > 0 else 'less'}"
    if p_value > LEVEL:
        finding = (
            f"No sign of confounding: the largest gap is {size} when imposed (p = {p_value:.2g})."
        )
        return Check("fit", name, "ok", finding, "", numbers)
    finding = (
        f"{subject} pays {size} when an override imposes it than when it was proposed. Whatever "
        "causes overrides seems to move rewards too."
    )
    if getattr(core, "credit", "taken") != "taken":
        finding += " This policy takes each action's reward from complied rounds, and is safe."
        return Check("fit", name, "note", finding, "", numbers)
    advice = "Use bb.CompTS() or bb.CompUCB(), with credit= left at its default."
    return Check("fit", name, "fail", finding, advice, numbers)


def _residual_gap(
    posterior: Posterior, rows: Rows, complied: np.ndarray, seed: int
) -> tuple[float, float]:
    """The mean residual of overridden rounds less that of complied ones, and its error."""
    means = pointwise(posterior.target, posterior.unconstrained(DRAWS, seed), rows).mean.T
    sizes = np.array([(~complied).sum(), complied.sum()])
    contrast = np.where(complied, -1 / sizes[1], 1 / sizes[0])
    residuals = rows.y - means.mean(0)
    apart = np.array([residuals[~complied].var(ddof=1), residuals[complied].var(ddof=1)])
    # A small group of rare rewards may show no variance at all, so the pooled one is a floor.
    sampling = max(apart @ (1 / sizes), np.average(apart, weights=sizes) * (1 / sizes).sum())
    return residuals @ contrast, np.sqrt(sampling + np.var(means @ contrast) + 1e-300)
