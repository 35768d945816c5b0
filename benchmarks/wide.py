"""Time every public feature, first call and second, from tiny problems to very wide ones.

uv run benchmarks/wide.py [policies] [methods] [agent] [tools] [growth] [readers] [--data FOLDER]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from resumable import markdown
from scipy.special import expit

import bayesbandits as bb

SIZES = [(5, 2), (100, 50), (5, 10_000), (1_500, 2)]  # features, actions
SIZE_NAMES = [f"d = {d:,}, K = {k:,}" for d, k in SIZES]
SHORT_HMC = bb.HMC(draws=100, warmup=100, chains=2)
Table = Iterator[list[str]]


def shown(seconds: float) -> str:
    """A time to two or three figures."""
    scale, unit = next((s, u) for s, u in [(1, "s"), (1e3, "ms"), (1e6, "µs")] if seconds * s >= 1)
    return f"{seconds * scale:.{1 if seconds * scale < 10 else 0}f} {unit}"


def twice(function: Callable[..., Any], *args: Any, per: int = 1, **kwargs: Any) -> str:
    """The second call's time over `per`, and in brackets the first's, which compiles.

    A call that takes over half a minute is not repeated.
    """
    times = []
    try:
        for _ in range(2):
            began = time.perf_counter()
            function(*args, **kwargs)
            times.append(time.perf_counter() - began)
            if times[0] > 30:
                return f"({shown(times[0])})"
    except MemoryError:
        return "refused"
    return f"{shown(times[1] / per)} ({shown(times[0])})"


def table(rows: int, d: int, seed: int = 7) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Features, and an outcome for each built-in model."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, d))
    eta = x @ rng.normal(size=d) / d**0.5
    outcomes = rng.normal(eta), rng.random(rows) < expit(eta), rng.poisson(np.exp(eta))
    return x, dict(zip(("linear", "logistic", "poisson"), outcomes, strict=True))


def log_of(rows: int, d: int, k: int, seed: int = 7) -> pd.DataFrame:
    """A uniformly random log in which a fifth of the proposals are replaced."""
    (x, y), rng = table(rows, d, seed), np.random.default_rng(seed + 1)
    proposed = rng.integers(k, size=rows)
    taken = np.where(rng.random(rows) < 0.8, proposed, (proposed + 1) % k)
    columns = {"proposed": proposed, "taken": taken, "reward": y["linear"], "propensity": 1 / k}
    return pd.concat([pd.DataFrame(x).add_prefix("x"), pd.DataFrame(columns)], axis=1)


def policies() -> Table:
    """A simulated round on candidates, over one run of 200 rounds."""
    yield ["Policy", *SIZE_NAMES]
    plain = ("CompTS", "CompUCB", "LinTS", "LinUCB", "Greedy", "Uniform", "MLinUCB", "EnsembleNN")
    named = {name: getattr(bb, name)() for name in plain}
    named |= {f"{name}, published": getattr(bb, name).published() for name in plain[:2]}
    named["Projected CompTS"] = bb.Projected(bb.CompTS())
    for name, policy in named.items():
        envs = (bb.envs.synthetic(d, k) for d, k in SIZES)
        yield [name, *(twice(bb.simulate, env, policy, 200, 1, 7, per=200) for env in envs)]


def methods() -> Table:
    """`bb.fit`. Full-length NUTS is left out at d = 1,500, where it takes many minutes."""
    sizes = [(1_000, 5), (10_000, 5), (1_000, 100), (1_000, 1_500)]
    yield ["Model, method", *(f"n = {n:,}, d = {d:,}" for n, d in sizes)]
    logistic = {name: getattr(bb, name)() for name in ("Laplace", "Gram", "SVI", "Auto", "HMC")}
    cases = [("linear", "ClosedForm", bb.ClosedForm()), ("poisson", "Laplace", bb.Laplace())]
    cases += [("logistic", *case) for case in (logistic | {"short HMC": SHORT_HMC}).items()]
    for family, name, method in cases:
        cells, model = [], getattr(bb.models, family)()
        for n, d in sizes:
            x, y = table(n, d)
            is_timed = d < 1000 or name not in ("Auto", "HMC")
            cells.append(twice(bb.fit, model, x, y[family], method) if is_timed else "")
        yield [f"{family}, {name}", *cells]


def agent_calls(d: int, k: int, path: Path) -> dict[str, str]:
    """The calls of a default agent with K named actions."""
    log, live = log_of(2_000, d, k), bb.Agent(bb.CompTS(), actions=range(k))
    names = [f"x{j}" for j in range(d)]
    frame = log[names][:100]

    def rounds(contexts: list[Any]) -> None:
        for i, context in enumerate(contexts):
            decision = live.decide(context=context)
            live.observe(decision, taken=decision.action if i % 5 else bb.BLOCKED, reward=i % 3)

    inputs = {
        "array": list(frame.to_numpy()),
        "dict": frame.to_dict("records"),
        "Series": [row for _, row in frame.iterrows()],
    }
    cells = {"`fit`, 2,000 rows": twice(live.fit, log, context=names)}
    more = log_of(20_000, d, k, seed=8)
    cells |= {f"A round, {kind}": twice(rounds, rows, per=100) for kind, rows in inputs.items()}
    return cells | {
        "`decide`, propensities": twice(live.decide, inputs["dict"][0], propensities=True),
        "`decide_batch`, 100": twice(live.decide_batch, frame),
        "`predict`": twice(live.predict, inputs["dict"][0]),
        "`save`": twice(live.save, path),
        "`load`": twice(bb.Agent.load, path),
        "`fit`, 20,000 more": twice(live.fit, more, context=names),
    }


def agent() -> Table:
    """The live agent, CompTS on named actions."""
    yield ["Call", *SIZE_NAMES]
    with tempfile.TemporaryDirectory() as folder:
        columns = [agent_calls(d, k, Path(folder) / "agent.bandit") for d, k in SIZES]
    yield from ([name, *(column[name] for column in columns)] for name in columns[0])


def tools() -> Table:
    """The checks, on a logistic model under Laplace, and `evaluate` of `bb.Uniform()`."""
    sizes = [(500, 5), (5_000, 5), (500, 100), (500, 1_500)]
    yield ["Call", *(f"n = {n:,}, d = {d:,}" for n, d in sizes)]
    model, columns = bb.models.logistic(prior_scale=0.5), []
    for n, d in sizes:
        (x, y), names = table(n, d), [f"x{j}" for j in range(d)]
        y, laplace = y["logistic"], {"Laplace": bb.Laplace()}
        compare = partial(bb.compare_inference, model, x, y, laplace)
        cells = {
            "`diagnose`": twice(bb.diagnose, bb.fit(model, x, y)),
            "`compare_inference`": twice(compare) if d < 1000 else "",
            "`calibrate`, 20 simulations": twice(bb.calibrate, model, x, simulations=20),
        }
        for k in (2, 50):
            log = log_of(n, d, k)
            cells[f"`evaluate`, K = {k}"] = twice(bb.evaluate, bb.Uniform(), log, context=names)
        columns.append(cells)
    yield from ([name, *(column[name] for column in columns)] for name in columns[0])


def growth() -> Table:
    """Default CompTS in simulation: ten times the rounds, the runs or the actions."""
    yield ["Rounds", "Runs", "Actions", "Time"]
    for sizes in [(5_000, 10, 50), (50_000, 10, 50), (5_000, 100, 50), (5_000, 10, 500)]:
        rounds, runs, actions = sizes
        cell = twice(bb.simulate, bb.envs.synthetic(10, actions), bb.CompTS(), rounds, runs, 7)
        yield [*(f"{size:,}" for size in sizes), cell]


def readers(data: Path) -> Table:
    """The data readers."""
    yield ["Folder", "Time"]
    for name in ("ml-1m", "ml-100k", "covertype", "cnae9", "internet_ads", "warfarin"):
        yield [name, twice(getattr(bb.datasets, name, bb.datasets.movielens), data / name)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--data", type=Path, help="a folder with a subfolder for each data set")
    arguments = parser.parse_args()
    parts: dict[str, Any] = {p.__name__: p for p in (policies, methods, agent, tools, growth)}
    if arguments.data:
        parts["readers"] = partial(readers, arguments.data)
    for name in arguments.parts or parts:
        header, *rows = parts[name]()
        print(f"\n{name}\n\n{markdown(header, rows)}", flush=True)


if __name__ == "__main__":
    main()
