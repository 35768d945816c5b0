"""The default policies where clicks are rare, rules change, or nothing changes at all.

python -m benchmarks.defaults [clicks] [stock_out] [alarms] [diagnoses] [--seeds 3]
"""

import warnings
from typing import Any

import numpy as np
from scipy.special import expit

import bayesbandits as bb
from benchmarks.resumable import markdown, parser_for, step

POLICIES = {"CompTS": bb.CompTS(), "CompUCB": bb.CompUCB()}


def clicks_lost(policy: Any, seed: int) -> float:
    """30 actions near 1.3%, in 20 batches of 10,000. Six are banned for a third of the users, and
    three sell out for good; the first action replaces them. None: context-free Beta sampling."""
    rng = np.random.default_rng([seed, 1])
    level, slopes = (
        rng.normal(-4.4, 0.35, 30),
        rng.normal(0, 0.1, (4, 30)) + rng.normal(0, 0.15, (4, 1)),
    )
    sells_out = np.append(np.full(27, 20), rng.integers(5, 15, 3))
    agent, counts, lost = policy and bb.Agent(policy, range(30), seed=seed), np.ones((2, 30)), 0.0
    for day in range(20):
        x, rows = rng.normal(size=(10_000, 4)), np.arange(10_000)
        is_replaced = ((x[:, :1] > 0.43) & (np.arange(30) % 5 == 1)) | (day >= sells_out)
        taken = np.where(is_replaced, 0, np.arange(30))
        value = np.take_along_axis(expit(level + x @ slopes), taken, axis=1)
        batch = agent.decide_batch(x) if agent else None
        chosen = batch.actions if agent else rng.beta(*counts[::-1], (10_000, 30)).argmax(1)
        click = (rng.random(10_000) < value[rows, chosen]).astype(int)
        if agent:
            agent.observe_batch(batch, taken=taken[rows, chosen], reward=click)
        np.add.at(counts, (click, chosen), 1)
        lost += np.sum(value.max(1) - value[rows, chosen])
    return lost


def stock_out_lost(policy: Any, seed: int) -> float:
    """Offers of 1%, 2% and 4%, 5,000 a day. After 10 days the first replaces the best, for 15."""
    rng, agent, lost = np.random.default_rng([seed, 1]), bb.Agent(policy, range(3), seed=seed), 0.0
    for day in range(25):
        batch = agent.decide_batch(5000)
        taken = np.where((batch.actions == 2) & (day >= 10), 0, batch.actions)
        rate = np.array([0.01, 0.02, 0.04])[taken]
        agent.observe_batch(batch, taken=taken, reward=1.0 * (rng.random(5000) < rate))
        lost += np.sum(0.02 - rate) * (day >= 10)
    return lost


def steady(policy: Any, kind: str, rounds: int, seed: int) -> bb.Agent:
    """An agent after so many rounds, 100 or a tenth at a time, in a world that never changes."""
    rng, agent = np.random.default_rng([seed, 1]), bb.Agent(policy, range(3), seed=seed)
    level, slopes, size = rng.normal(0, 0.4, 3), rng.normal(0, 0.4, (2, 3)), min(rounds // 10, 100)
    for _ in range(rounds // size):
        batch = agent.decide_batch(x := rng.normal(size=(size, 2)))
        is_overridden = (kind == "overridden") & (
            rng.random(size) < expit(x[:, 0] + batch.actions - 2)
        )
        taken = np.where(is_overridden, 0, batch.actions)
        eta = level[taken] + np.sum(x * slopes.T[taken], axis=1)
        reward = 1.0 * (rng.random(size) < expit(eta - 2)) if kind == "clicks" else rng.normal(eta)
        agent.observe_batch(batch, taken=taken, reward=reward)
    return agent


def lists_a_change(policy: Any, seed: int) -> bool:
    return not steady(
        policy, ["clicks", "Gaussian", "overridden"][seed % 3], 20_000, seed
    ).changes.empty


def passes(kind: str, rounds: int, seed: int) -> bool:
    report = bb.diagnose(steady(bb.CompTS(), kind, rounds, seed))
    return report.safe_to_decide and report.safe_to_quote


def main() -> None:
    parser = parser_for(__doc__, "defaults")
    parser.add_argument("parts", nargs="*", default=["clicks", "stock_out", "alarms", "diagnoses"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    others = {"CompTS, plain models": bb.CompTS().plain(), "Beta sampling": None}
    sizes = [(k, n) for k in ("clicks", "Gaussian", "overridden") for n in (100, 1000, 10_000)]
    parts = {
        "clicks": (clicks_lost, 1, {name: (p,) for name, p in (POLICIES | others).items()}),
        "stock_out": (stock_out_lost, 1, {name: (p,) for name, p in POLICIES.items()}),
        "alarms": (lists_a_change, 10, {name: (p,) for name, p in POLICIES.items()}),
        "diagnoses": (passes, 3, {f"{kind}, {n:,} rounds": (kind, n) for kind, n in sizes}),
    }
    for part in args.parts:
        (measure, times, cases), rows = parts[part], []
        for name, inputs in cases.items():
            seeds = range(times * args.seeds)
            found = [step(args.out / part / f"{name} {s}", measure, *inputs, s)[0] for s in seeds]
            rows.append([name, str(len(found)), f"{np.mean(found):.4g}"])
        print(markdown([measure.__name__, "Runs", "Mean"], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
