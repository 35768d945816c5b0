"""What each rule of the default policies buys: regret with it and without, where it should matter.

python -m benchmarks.ablation [RULE ...] [--seed 0] [--runs 100]

To add a rule, add a line to `RULES`. Both sides meet the same worlds, so the difference is paired.
"""

import contextlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import bayesbandits as bb
from benchmarks.awkward import Altered, Typo, classes, confounded, jackpot, misleading
from benchmarks.resumable import markdown, parser_for, step

NEVER = 10**9
FEW = 0.04  # the share of runs for auto(), which takes a second for each
ADDITIVE, RATES = "inference.additive", np.geomspace(0.05, 0.2, 5)
OFFERS = bb.envs.conversions(RATES, 5, 0.5)
SOLD_OUT = bb.envs.ruled(OFFERS, action=4, replacement=0, start=6000, stop=10_000)
FALLING = bb.envs.switching(OFFERS, bb.envs.conversions(RATES / 1.5, 5, 0.5), at=8000)


class World(NamedTuple):
    """A policy in an environment.

    Attributes:
        share: Of the runs that are played, where they are slow.
        is_timed: Whether to play them a second time, compiled, for the CPU time of a round.
    """

    env: Any
    policy: Any = bb.CompTS()
    rounds: int = 5000
    share: float = 1.0
    is_timed: bool = False


class Rule(NamedTuple):
    """`patch` maps names inside `bayesbandits` to the values that turn the rule off."""

    patch: dict[str, Any]
    worlds: list[str]


WORLDS = {
    "paper": World(Altered()),
    "paper, long": World(Altered(), rounds=20_000, share=0.5, is_timed=True),
    "baseline, unpaid overrides": World(Altered(baseline=5.0, reversal=1.0)),
    "reversed": World(Altered(reversal=2.0)),
    "misleading": World(misleading(), rounds=20_000),
    "silent overrides": World(Altered(reported=False), bb.CompUCB()),
    "reward typo": World(Altered(typo="reward")),
    "feature typo": World(Altered(typo="feature")),
    "rule": World(bb.envs.synthetic(compliance="deterministic")),
    "confounded": World(confounded(named=False)),
    "confounded, UCB": World(confounded(named=False), bb.CompUCB()),
    "jackpot": World(jackpot(named=False)),
    "jackpot, UCB": World(jackpot(named=False), bb.CompUCB()),
    "offers": World(OFFERS, share=FEW),
    "offers, long": World(OFFERS, rounds=20_000, share=FEW),
    "baskets": World(bb.envs.conversions(RATES, 5, 0.3, 1.5), share=FEW),
    "sold out, then back": World(SOLD_OUT, rounds=20_000, share=FEW),
    "falling base rate": World(FALLING, rounds=20_000, share=FEW),
    "offers, typo": World(Typo(OFFERS), share=FEW),
    "classes": World(classes(), rounds=3000, share=FEW),
    "classes, UCB": World(classes(), bb.CompUCB(), rounds=3000, share=FEW),
}

RULES = {
    "limits": Rule(
        {"online.bounded.CHANGES_PER_SHARE": NEVER},
        ["reward typo", "feature typo", "paper", "jackpot"],
    ),
    "replacements": Rule({"policies.replacements.LATEST": 0}, ["paper", "confounded"]),
    "Chow test": Rule({"policies.replacements.CONFLICT": np.inf}, ["paper", "reversed"]),
    "latest replacements": Rule({"policies.replacements.LATEST": 10**6}, ["misleading"]),
    "fade": Rule({"policies.replacements.FADE_FROM": NEVER}, ["misleading"]),
    "shrinkage of b": Rule({"policies.override.SHRINKAGES": (1.0,)}, ["paper"]),
    "slope budget of b": Rule({"policies.override.SLOPE_BUDGET": 16.0}, ["paper"]),
    "slope of b": Rule(
        {"policies.override._slope": lambda *_: 1.0}, ["baseline, unpaid overrides"]
    ),
    "stand-ins": Rule(
        {
            "policies.stand_ins.CandidateStandIns.worth": lambda _, s, o, f: (
                f(o.center[None]) + 0 * o.allowed
            )
        },
        ["silent overrides"],
    ),
    "benefit of the doubt": Rule(
        {"policies.compucb._doubt": lambda *_: 0.0}, ["confounded, UCB", "jackpot, UCB"]
    ),
    "waiting": Rule({"online.blockwise.SETTLED_ROWS": NEVER}, ["paper, long", "rule"]),
    "EP": Rule({"inference.choice.is_logistic": lambda _: False}, ["rule"]),
    "auto: partial draws": Rule({"online.additive.LEAST_DRAWN": 1.0}, ["offers", "classes"]),
    "auto: more for the neglected": Rule(
        {"online.additive.DRAWN_GROWTH": 0.0, "policies.compucb.NEGLECT": 0.0},
        ["classes", "classes, UCB"],
    ),
    "auto: steps": Rule(
        {f"{ADDITIVE}.changes.SIGNIFICANT": np.inf, f"{ADDITIVE}.changes.HAZARD": 0.0},
        ["sold out, then back", "offers, long"],
    ),
    "auto: drift": Rule(
        {f"{ADDITIVE}.changes.DRIFT_EVIDENCE": np.inf}, ["falling base rate", "offers, long"]
    ),
    "auto: clipping": Rule(
        {f"{ADDITIVE}.frame.limits": lambda y: (y.min(), y.max())}, ["offers, typo", "baskets"]
    ),
    "auto: pooled amounts": Rule({f"{ADDITIVE}.refit.AMOUNTS_DIFFER": np.inf}, ["baskets"]),
    "auto: ceiling on log odds": Rule({f"{ADDITIVE}.refit.LOG_ODDS_CEILING": np.inf}, ["classes"]),
    "auto: a size for each column": Rule({f"{ADDITIVE}.variances.COLUMN_DOUBT": 1e9}, ["classes"]),
    "auto: stretched kernel": Rule(
        {f"{ADDITIVE}.refit.Design._relevance": lambda self, _: np.ones(self.width)}, ["classes"]
    ),
}


def play(name: str, runs: int, seed: int) -> tuple[np.ndarray, float]:
    """Each run's regret in one world, and the CPU µs of a round or NaN."""
    env, policy, rounds, share, is_timed = WORLDS[name]
    runs = max(2, round(share * runs))
    for _ in range(1 + is_timed):
        began = time.process_time()
        regret = bb.simulate(env, policy, rounds, runs, seed, every=rounds).data["regret"].values
    seconds = time.process_time() - began if is_timed else np.nan
    return regret.ravel(), 1e6 * seconds / (runs * rounds)


def measure(rule: str | None, names: list[str], out: Path, runs: int, seed: int) -> list[Any]:
    """`play` in each world, with a rule off. Compiled code keeps a patch, so use a new process."""
    with contextlib.ExitStack() as patches:
        for target, value in RULES[rule].patch.items() if rule else ():
            patches.enter_context(mock.patch(f"bayesbandits.{target}", value))
        return [step(out / (rule or "all") / f"{n}.pickle", play, n, runs, seed)[0] for n in names]


def cells(whole: tuple[np.ndarray, float], ablated: tuple[np.ndarray, float]) -> list[str]:
    """Regret with a rule and without, what it saves, the worst tenths and the times."""
    both, saved = (whole[0], ablated[0]), ablated[0] - whole[0]
    return [
        *(f"{regret.mean():,.0f}" for regret in both),
        f"{saved.mean():,.0f} ± {saved.std(ddof=1) / len(saved) ** 0.5:,.0f}",
        ", ".join(f"{np.sort(regret)[-len(regret) // 10 :].mean():,.0f}" for regret in both),
        "" if np.isnan(whole[1]) else f"{whole[1]:.1f}, {ablated[1]:.1f}",
    ]


def main() -> None:
    parser = parser_for(__doc__, "ablation")
    parser.add_argument("rules", nargs="*", help=f"any of {list(RULES)}; default: all")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options, rows = parser.parse_args(), []
    settings = options.out / f"{options.runs}-{options.seed}", options.runs, options.seed
    for rule in options.rules or RULES:
        names = RULES[rule].worlds
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            ablated = process.submit(measure, rule, names, *settings).result()
        pairs = zip(names, measure(None, names, *settings), ablated, strict=True)
        rows += [[rule, name, *cells(whole, without)] for name, whole, without in pairs]
    header = ["Rule", "World", "Regret", "Without", "Saved", "Worst tenths", "µs a round"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
