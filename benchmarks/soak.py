"""Does the live agent stay fast and bounded? A million rounds, and `fit` on a million rows.

python benchmarks/soak.py live      # call times and memory, a line for each tenth of the run
python benchmarks/soak.py fit       # a million rows × 20 columns, compiling included
python benchmarks/soak.py pending   # a million decisions wait, and then all get their rewards
python benchmarks/soak.py tables    # 30 actions: propensities for 100,000 users, predict for 10,000
python benchmarks/soak.py shell     # what the agent's checks and ledger add to the engine
python benchmarks/soak.py flip      # recovery after a business rule flips
"""

import argparse
import resource
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import bayesbandits as bb
from bayesbandits.agent.runtime.engine import Engine

ACTIONS = ["a", "b", "c", "d", "e"]
clock = time.process_time if "--cpu" in sys.argv else time.perf_counter


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def world(rows: int, width: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Contexts (n, d), and each action's reward and whether it would comply, (n, K)."""
    weights = np.random.default_rng(0).normal(size=(2, width, len(ACTIONS))) / np.sqrt(width)
    x = rng.normal(size=(rows, width))
    rewards = x @ weights[0] + rng.normal(size=(rows, 1))
    return x, rewards, x @ weights[1] + 1 > rng.logistic(size=(rows, 1))


def live(rounds: int) -> None:
    """Time every call, refits and compiles included.

    Feedback comes 50 rounds late. For a fifth of the decisions it never does, so those stay
    pending. The log and the histories reach their bounds.
    """
    agent, rng = bb.Agent(bb.CompTS(), ACTIONS, seed=0), np.random.default_rng(1)
    waiting: deque[tuple[str, Any, float]] = deque()
    times, tenth = np.zeros(rounds), rounds // 10
    print("   rounds  µs a round: median    mean   99.9%       worst  pending  peak MB")
    for first in range(0, tenth * 10, tenth):
        x, rewards, complies = world(tenth, 10, rng)
        for i in range(tenth):
            start = clock()
            decision = agent.decide(x[i])
            if len(waiting) > 50:
                id, taken, reward = waiting.popleft()
                agent.observe(id, taken=taken, reward=reward)
            times[first + i] = clock() - start
            if i % 5:
                k = ACTIONS.index(decision.action)
                taken = decision.action if complies[i, k] else bb.BLOCKED
                waiting.append((decision.id, taken, float(rewards[i, k] * complies[i, k])))
        held = f"{agent.stats['pending']:9,}{peak_megabytes():9,.0f}"
        print(f"{first + tenth:9,}{_spread(times[first : first + tenth])}{held}", flush=True)
    print(f"      all{_spread(times[: tenth * 10])}")
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, "agent.bb"), clock()
        agent.save(path)
        saved = clock()
        bb.Agent.load(path)
        size = path.stat().st_size / 1e6
        print(f"save {saved - start:.2f} s, load {clock() - saved:.2f} s, {size:.0f} MB")


def fit(rows: int) -> None:
    """Fit a new agent on a log with ids, overrides and missing rewards; then a second one."""
    rng = np.random.default_rng(1)
    x, rewards, complies = world(rows, 20, rng)
    at = np.arange(rows), rng.integers(len(ACTIONS), size=rows)
    proposed = np.array(ACTIONS)[at[1]]
    log = pd.DataFrame(x, columns=[f"c{j}" for j in range(20)]).assign(
        id=[f"request-{i}" for i in range(rows)],
        proposed=proposed,
        taken=np.where(complies[at], proposed, str(bb.BLOCKED)),
        reward=np.where(rng.random(rows) < 0.8, rewards[at] * complies[at], np.nan),
    )
    for name in ("with compiling", "compiled"):
        start, cpu = time.perf_counter(), time.process_time()
        bb.Agent(bb.CompTS(), ACTIONS, seed=0).fit(log)
        wall, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(f"{rows:,} rows, {name}: {wall:.1f} s ({cpu:.1f} s CPU), {peak_megabytes():,.0f} MB")


def pending(rounds: int) -> None:
    """Ten nights of decisions under default bounds, and only then their rewards, by id."""
    agent, rng, nights = bb.Agent(bb.CompTS(), ACTIONS, seed=0), np.random.default_rng(1), []
    start = clock()
    for _ in range(10):
        x, rewards, _ = world(rounds // 10, 10, rng)
        batch = agent.decide_batch(x)
        chosen = np.searchsorted(ACTIONS, batch.actions.astype(str))
        nights.append((batch.ids.astype("S"), batch.actions, rewards[np.arange(len(x)), chosen]))
    print(
        f"{agent.stats['pending']:,} pending: {clock() - start:.1f} s, {peak_megabytes():,.0f} MB"
    )
    start = clock()
    for ids, actions, rewards in nights:
        agent.observe_batch(ids.astype(str), taken=actions, reward=rewards)
    print(
        f"{agent.stats['rewards']:,} learned: {clock() - start:.1f} s, {peak_megabytes():,.0f} MB"
    )


def tables(_: int) -> None:
    """Batches with 30 actions and 10 columns, the first call and then a compiled one."""
    rng = np.random.default_rng(0)
    users = pd.DataFrame(rng.normal(size=(100_000, 10))).add_prefix("c")
    log = users[:20_000].assign(proposed=(action := rng.integers(30, size=20_000)))
    log = log.assign(taken=np.where(rng.random(len(log)) < 0.8, action, 0))
    log = log.assign(reward=rng.normal(0.01 * log.taken * log.c0))
    agent = bb.Agent(bb.CompTS(), range(30), seed=0).fit(log, context=list(users))
    calls = {
        "100,000 decisions": lambda: agent.decide_batch(users),
        "100,000 with propensities": lambda: agent.decide_batch(users, propensities=True),
        "predict for 10,000": lambda: agent.predict(users[:10_000]),
        "predict for 20, one by one": lambda: [agent.predict(users.iloc[i]) for i in range(20)],
    }
    for name, call in calls.items():
        times = []
        for _ in range(2):
            start = clock()
            call()
            times.append(clock() - start)
        print(f"{name}: {times[0]:.2f} s, then {times[1]:.2f} s", flush=True)


def shell(rounds: int) -> None:
    """Time `decide` + `observe` with the engine's calls stubbed out, and then a real batch."""
    array = np.random.default_rng(0).normal(size=10)
    numbers = {f"x{j}": value for j, value in enumerate(array.tolist())}
    cases = {
        "array": (ACTIONS, {"context": array}),
        "dict": (ACTIONS, {"context": numbers}),
        "dict with a category": (ACTIONS, {"context": numbers | {"plan": "pro"}}),
        "50 candidates": (None, {"candidates": np.tile(array, (50, 1))}),
    }
    for name, (actions, inputs) in cases.items():
        agent = bb.Agent(bb.CompTS(), actions, seed=0)
        agent.decide(**inputs)
        with mock.patch.multiple(Engine, choose=lambda *_: 0, stage=lambda *_: None):
            start = time.process_time()
            for _ in range(rounds):
                decision = agent.decide(**inputs)
                agent.observe(decision, taken=decision.action, reward=1.0)
        print(f"{name}: {(time.process_time() - start) / rounds * 1e6:.1f} µs a round")
    agent, contexts = bb.Agent(bb.CompTS(), ACTIONS, seed=0), np.tile(array, (10_000, 1))
    agent.decide_batch(contexts)
    start = time.perf_counter()
    agent.decide_batch(contexts)
    print(f"decide_batch of 10,000, engine included: {(time.perf_counter() - start) * 1e3:.0f} ms")


def flip(_: int) -> None:
    """The best action, a, is allowed for 10,000 rounds; then a rule blocks it, and b is best."""
    pays, before, after = {"a": 2.0, "b": 1.5, "c": 0.5}, 10_000, 5_000
    print("half-life  best action's share: last 1,000 before; 1st, 2nd and 5th 1,000 after")
    for half_life in (None, 1000, 200):
        is_best = np.zeros((5, before + after))
        for seed, row in enumerate(is_best):
            agent = bb.Agent(bb.CompTS(half_life=half_life), list(pays), seed=seed)
            noise = np.random.default_rng(seed).normal(size=len(row))
            for step in range(len(row)):
                action = (decision := agent.decide()).action
                row[step] = action == ("a" if step < before else "b")
                if action == "a" and step >= before:
                    agent.observe(decision, taken=bb.BLOCKED, reward=0.0)
                else:
                    agent.observe(decision, taken=action, reward=pays[action] + noise[step])
        shares = is_best.reshape(5, -1, 1000).mean(axis=(0, 2))[[9, 10, 11, 14]]
        print(f"{half_life!s:>9}", *(f"{share:15.1%}" for share in shares), flush=True)


def _spread(seconds: np.ndarray) -> str:
    micros = seconds * 1e6
    median, tail = np.quantile(micros, [0.5, 0.999])
    return f"{median:20,.0f}{micros.mean():8,.0f}{tail:8,.0f}{micros.max():12,.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["live", "fit", "pending", "tables", "shell", "flip"])
    parser.add_argument("--rounds", type=int, default=1_000_000)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    arguments = parser.parse_args()
    parts: dict[str, Callable[[int], None]] = {
        "live": live,
        "pending": pending,
        "tables": tables,
        "fit": fit,
        "shell": shell,
        "flip": flip,
    }
    parts[arguments.part](arguments.rounds)
