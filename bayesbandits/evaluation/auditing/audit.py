"""`bb.audit`: how often proposals are overridden, why, by what, and at what cost."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.agent import Agent
from bayesbandits.data.actions import BLOCKED, IS_UNKNOWN
from bayesbandits.estimation.reading import Reading, times
from bayesbandits.estimation.regression import design
from bayesbandits.estimation.sample import BLANK, MOST_GROUPS, Groups, Sample, as_groups
from bayesbandits.evaluation.agents import sample_of
from bayesbandits.evaluation.auditing.costs import Costs
from bayesbandits.evaluation.auditing.report import Audit
from bayesbandits.evaluation.auditing.tables import Tables
from bayesbandits.evaluation.problems import ZEROS_PROBLEM, blanks_look_like_zeros, cluster_problem

if TYPE_CHECKING:
    import pandas

NO_REASON = "<no reason>"
MOST_PERIODS, LEAST_IN_PERIOD = 15, 200
DAY = 86_400
WIDTHS = (1, 10, 60, 600, 3600, 21_600, *(DAY * days for days in (1, 2, 7, 14, 28, 91, 364)))
COPY = 0.999  # the correlation from which a column is taken for a copy of the reward
COPIES = 6  # of the features, that the regressions hold at once
EPOCH = 1e8  # times past this many seconds are shown as dates


def audit(
    log: Any,
    *,
    reason: str | None = None,
    by: str | None = None,
    interval: float = 0.95,
    default_reward: float | None = None,
    weight: str | None = None,
    cluster: str | None = None,
    actions: Any = None,
    categorical: Any = None,
    **columns: Any,
) -> Audit:
    """Report what overrides cost, by reason, action, segment and time.

    The cost of an override is what its proposal would have paid, less what the round did pay. The
    first is predicted from complied rounds with the same proposal and a like context and time. No
    propensities are needed, but a rule that picks its rounds by something that the log lacks
    biases its own cost; the report says how much that would take.

    Args:
        log: A table of decisions, oldest first; or an agent, for the decisions that it holds.
        reason: The column that names the rule behind each override. None: "reason", if any.
        by: A column, known before deciding, whose values are the segments.
        interval: The confidence level.

    The other arguments are those of `bb.evaluate`.

    Examples:
        >>> log = {"proposed": ["sms"] * 400, "taken": ["sms", "sms", "sms", bb.BLOCKED] * 100}
        >>> log |= {"reason": [None, None, None, "cap"] * 100, "reward": [2, 2, 2, 0] * 100}
        >>> bb.audit(log).summary().loc["cap", ["share", "cost"]].astype(float).round(2).tolist()
        [0.25, 2.0]
    """
    level, columns = _checks.fraction("interval", interval), {**columns, "reason": reason}
    options = actions, categorical, True, False, default_reward, weight, cluster, by
    reading = Reading(columns, *options, replacements=True)
    if not len(sample := sample_of(log, reading)):
        raise ValueError("log has no decisions whose reward window has closed.")
    if (sample.taken == IS_UNKNOWN).all():
        raise ValueError("log never says what was taken, so no override can be seen. Record it.")
    size = 8 * COPIES * len(sample) * len(sample.events.encoder.terms)
    _checks.fits_in_memory("Auditing this log", size, "Use fewer decisions or context columns.")
    reasons, (clock, periods) = _reasons(sample), _periods(sample)
    views = {"action": _labelled(sample, sample.proposed)}
    extra = np.zeros((len(sample), 0))
    if by is not None:
        views["segment"] = segments = sample.groups(by)
        column = next((c for c in sample.events.encoder.inputs if c.name == by), None)
        if column is None:
            extra = segments.codes[:, None] == np.arange(1, len(segments.labels))
    costs = Costs(sample, reasons.codes, np.column_stack([extra, clock]))
    tables = Tables(sample, costs, reasons, views["action"], _labelled(sample, sample.taken), level)
    if problems := _problems(sample, reading.blanks_are_missing):
        warnings.warn(f"Do not trust the costs of this audit. {' '.join(problems)}", stacklevel=2)
    names = {"action": "action", "segment": by, "time": "from"}
    found: dict[str, pandas.DataFrame] = {"reason": tables.by_reason()}
    for view, groups in (views | {"time": periods}).items():
        found[view] = tables.by_group(groups).rename_axis(names[view])
    return Audit(
        total=tables.total(),
        decisions=len(sample),
        context=tuple(c.name for c in sample.events.encoder.inputs if not c.has_bags),
        ignored=sample.ignored,
        unknown=sample.sampling.mean(sample.taken == IS_UNKNOWN).value,
        still_open=sample.still_open,
        level=level,
        problems=tuple(problems),
        changes=tuple(log.changes.itertuples()) if isinstance(log, Agent) else (),
        _tables=found,
        _replacements=tables.replacements(),
    )


def _problems(sample: Sample, trust_blanks: bool) -> list[str]:
    """The reasons not to trust any of the costs."""
    weight, seen = sample.sampling.weight, np.flatnonzero(~np.isnan(sample.reward))
    found = [cluster_problem(sample, weight)]
    if not trust_blanks and blanks_look_like_zeros(sample.reward, weight):
        found.append(ZEROS_PROBLEM)
    if len(seen) >= LEAST_IN_PERIOD:
        some = sample.take(seen[:: 1 + len(seen) // 10_000])
        columns = design(np.column_stack([some.features(), some.reward]))[0][:, 1:]
        likeness = np.abs(columns[:, -1] @ columns[:, :-1]) / len(some)
        if likeness.max(initial=0) > COPY:
            found.append(
                f"The column {sample.events.encoder.names[likeness.argmax()]!r} is all but the "
                "reward itself, so adjusting for it hides every cost. Pass context=[...]."
            )
    return [problem for problem in found if problem]


def _reasons(sample: Sample) -> Groups:
    """The reason of each override, and the code −1 for every other decision."""
    overridden = (sample.taken != sample.proposed) & (sample.taken != IS_UNKNOWN)
    codes = np.where(overridden, 0, -1)
    if sample.events.reason is None:
        return Groups(codes, [NO_REASON])
    codes[overridden], labels = as_groups(sample.events.reason[sample.rows[overridden]])
    return Groups(codes, [NO_REASON if label == BLANK else label for label in labels])


def _labelled(sample: Sample, positions: np.ndarray) -> Groups:
    """The decisions by the action at `positions`, where a negative one is `BLOCKED`."""
    if sample.actions is not None:
        labels = np.array([*sample.actions.labels, BLOCKED.value], dtype=object)
        used, codes = np.unique(np.maximum(positions, -1) % len(labels), return_inverse=True)
        if len(used) <= MOST_GROUPS:
            return Groups(codes, labels[used].tolist())
        return as_groups(labels[used][codes])
    assert sample.events.offers is not None
    at = sample.events.offers.starts[sample.rows] + np.maximum(positions, 0)
    return as_groups(np.where(positions < 0, BLOCKED.value, sample.events.offers.labels[at]))


def _periods(sample: Sample) -> tuple[np.ndarray, Groups]:
    """Each decision's place in time, from 0 to 1, and periods named by their start.

    Without times that differ, the order of the rows serves, unless they were sorted by reward.
    """
    import pandas

    when = times(sample.events)
    if when is None or not np.ptp(when := when[sample.rows]) > 0:
        when = np.arange(len(sample)) * (not _is_sorted(sample.reward))
    ordered = np.sort(when)
    count = int(np.clip(len(when) // LEAST_IN_PERIOD, 1, MOST_PERIODS))
    if EPOCH < ordered[0] <= ordered[-1] < 50 * EPOCH:
        width = next((w for w in WIDTHS if np.ptp(ordered) < w * count), WIDTHS[-1])
        starts = np.arange(ordered[0] - ordered[0] % min(width, DAY), ordered[-1] + 1e-3, width)
        labels = list(pandas.to_datetime(starts.astype(int), unit="s"))
    else:
        starts = np.unique(ordered[np.arange(count) * len(when) // count])
        labels = starts.tolist()
    codes = np.searchsorted(starts, when, side="right") - 1
    marks = ordered[:: 1 + len(when) // 1000]
    return np.searchsorted(marks, when) / len(marks), Groups(codes, labels)


def _is_sorted(reward: np.ndarray) -> bool:
    """Whether rewards rise, or fall, far more seldom than they would in a random order."""
    seen = reward[~np.isnan(reward)]
    steps, shuffled = np.diff(seen), np.diff(np.random.default_rng(0).permutation(seen))
    return bool(min(np.sum(steps > 0), np.sum(steps < 0)) < 0.2 * np.sum(shuffled > 0))
