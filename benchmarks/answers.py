"""How often the intervals of evaluate, effect and audit hold, over simulated logs of known truth.

uv run benchmarks/answers.py [--logs 600] [--looked 300] [--only audit effect]
"""

import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import known_logs
import numpy as np
import pandas as pd
from resumable import markdown, parser_for, step

import bayesbandits as bb

LOOKS = 100
QUICK = {"estimators": "doubly_robust"}


def holds(row: pd.Series, truth: float, low: str = "low", high: str = "high") -> bool:
    return bool(row[low] <= truth <= row[high])


def baskets(seed: int) -> dict[str, Any]:
    log = known_logs.baskets(seed)
    a, b = (bb.evaluate(name, log, **QUICK) for name in "ab")
    covered = holds(a.summary().iloc[0], known_logs.BASKET)
    return {
        "covers the value": covered,
        "covers it, among the logs marked ok": covered if a.ok else np.nan,
        "covers the difference of two arms": holds(b.summary(baseline=a).iloc[0], 0),
    }


def clusters(seed: int) -> dict[str, Any]:
    log = known_logs.regulars(seed)
    a, b = (bb.evaluate(name, log, cluster="user", **QUICK) for name in "ab")
    plain = bb.evaluate("b", log.drop(columns="user"), **QUICK)
    return {
        "covers the value": holds(b.summary().iloc[0], 1.2),
        "covers the difference of two arms": holds(b.summary(baseline=a).iloc[0], 0.2),
        "covers the value without `cluster=`": holds(plain.summary().iloc[0], 1.2),
    }


def effect(seed: int, **trial: float) -> dict[str, Any]:
    log, truth = known_logs.trial(seed, **trial)
    complier = bb.effect(log, "new").summary().loc["complier"]
    return {"covers the complier effect": holds(complier, truth)}


@cache
def shop_truth() -> pd.DataFrame:
    log, cost = known_logs.shop(0, 3_000_000)
    return cost.groupby(log["reason"]).agg(cost="mean", lifting=lambda c: c.sum() / len(log))


def audit(seed: int) -> dict[str, Any]:
    table, found = bb.audit(known_logs.shop(seed)[0]).summary(), {}
    for reason, basis in [("outage", "measured"), ("cap", "adjusted"), ("age", "extrapolated")]:
        row, truth = table.loc[reason], shop_truth().loc[reason]
        found[f'"{reason}": covers its cost'] = holds(row, truth["cost"])
        lifting = holds(row, truth["lifting"], "lifting_low", "lifting_high")
        found[f'"{reason}": covers the value of lifting it'] = lifting
        found[f'"{reason}": is called {basis}'] = row["basis"] == basis
    return found


def looks(seed: int, floor: float | None) -> dict[str, Any]:
    log = known_logs.a_a_test(seed, floor, batches=LOOKS)
    columns, alarms = {name: log[name].to_numpy() for name in log}, {False: False, True: False}
    for size in np.arange(1, LOOKS + 1) * len(log) // LOOKS:
        so_far, widths = {name: values[:size] for name, values in columns.items()}, {}
        b = bb.evaluate(1, so_far, actions=[0, 1], **QUICK)
        # Under an even split, the gap to the log is half of the gap to the other arm.
        a = "logged" if floor is None else bb.evaluate(0, so_far, actions=[0, 1], **QUICK)
        for anytime in (flag for flag in alarms if not alarms[flag] or size == len(log)):
            low, high = b.summary(baseline=a, anytime=anytime).to_numpy()[0, -2:]
            alarms[anytime] |= low > 0 or high < 0
            widths[anytime] = high - low
    return {
        "a false alarm, fixed intervals": alarms[False],
        "a false alarm, anytime intervals": alarms[True],
        "anytime width over fixed, at the end": widths[True] / widths[False],
    }


STUDIES: dict[str, dict[str, Callable[[int], dict[str, Any]]]] = {
    "evaluate": {"Rare, heavy baskets": baskets, "300 users who recur": clusters},
    "effect": {
        "60% comply, one-sided": partial(effect, always=0),
        "60% comply, two-sided": effect,
        "2% comply, two-sided": partial(effect, compliers=0.02),
    },
    "audit": {"The shop": audit},
    "anytime": {
        "A/A, split evenly": partial(looks, floor=None),
        "A/A, Thompson sampling with no floor": partial(looks, floor=0.0),
    },
}


def run(study: Callable[[int], dict[str, Any]], seeds: range) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore"):  # logs with problems count too
        return pd.DataFrame(map(study, seeds), dtype=float)


def audit_seconds(rows: int) -> float:
    """The CPU time of one audit of a shop with ten context columns, ids and times."""
    log, rng = known_logs.shop(0, rows)[0], np.random.default_rng(0)
    log = log.assign(**{f"x{j}": rng.normal(size=rows) for j in range(7)})
    log = log.assign(id="d" + log.index.astype(str), time=1.8e9 + log.index)
    began = time.process_time()
    bb.audit(log, by="plan")
    return time.process_time() - began


def main() -> None:
    parser = parser_for(__doc__, "answers")
    parser.add_argument("--logs", type=int, default=600)
    parser.add_argument("--looked", type=int, default=300, help="logs for the anytime studies")
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument(
        "--only", nargs="+", choices=[*STUDIES, "speed"], default=[*STUDIES, "speed"]
    )
    args, table = parser.parse_args(), []
    for group in (group for group in args.only if group in STUDIES):
        count = args.looked if group == "anytime" else args.logs
        for number, (name, study) in enumerate(STUDIES[group].items()):
            seeds = range(args.first_seed, args.first_seed + count)
            found, _ = step(args.out / f"{group}-{number}-{seeds[0]}-{count}", run, study, seeds)
            for measure, values in found.items():
                is_ratio = "width" in str(measure)
                widths = f"median {values.median():.2f}, at most {values.max():.2f}"
                result = widths if is_ratio else f"{values.mean():.1%}"
                table.append([name, str(measure), result, f"{values.count():,}"])
    print(markdown(["World", "Measure", "Result", "Logs"], table))
    if "speed" in args.only:
        for rows in 1000, 1_000_000:
            print(f"audit of {rows:,} rows: {audit_seconds(rows):.2f} CPU seconds")


if __name__ == "__main__":
    main()
