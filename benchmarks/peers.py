"""Time bayesbandits beside its peers on the same work, with regret beside time.

uv run --group peers benchmarks/peers.py [live] [simulate] [hmc] [batch] [start] [--cpu]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from contenders import BATCH, LIVE, peers_models
from numpyro.infer import MCMC, NUTS
from resumable import markdown

import bayesbandits as bb

ENV, ROUNDS = bb.envs.synthetic(features=10, actions=50), 20_000
LIVE_RUNS, LIVE_ROUNDS, TURNS = 10, 5_000, 7
CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    """The seconds that a call takes, and its result."""
    began = CLOCK()
    result = function(*args, **kwargs)
    return CLOCK() - began, result


def world(seed: int) -> tuple[np.ndarray, ...]:
    """The candidates, f, g and the value of each proposal in one synthetic world."""
    with jax.enable_x64(True):
        drawn = ENV.offer(ENV.reset(jax.random.key(seed)), 0, jax.random.key(0))
        return jax.device_get((drawn.x, drawn.hidden.reward, drawn.hidden.compliance, drawn.value))


def live_run(name: str, seed: int, rounds: int) -> tuple[np.ndarray, float]:
    """The seconds inside the library in each round, and the run's regret."""
    (x, reward, compliance, value), rng = world(seed), np.random.default_rng(seed)
    decide, seconds, regret = LIVE[name](seed), np.zeros(rounds), 0.0
    for t in range(rounds):
        deciding, (action, observe) = timed(decide, x)
        taken, uniform = action, rng.random(2)
        if uniform[0] > compliance[action]:
            edges = np.cumsum(compliance * (np.arange(len(x)) != action))
            taken = int(np.searchsorted(edges, uniform[1] * edges[-1]))
        seconds[t] = deciding + timed(observe, taken, rng.normal(reward[taken], 0.5))[0]
        regret += value.max() - value[action]
    return seconds, regret


@cache
def live_runs() -> dict[str, list[tuple[np.ndarray, float]]]:
    """The libraries take turns, world by world, after a run that warms each up."""
    for name in LIVE:
        live_run(name, LIVE_RUNS, 600)
    each = [[live_run(name, seed, LIVE_ROUNDS) for name in LIVE] for seed in range(LIVE_RUNS)]
    return {name: [runs[i] for runs in each] for i, name in enumerate(LIVE)}


def mean_round(name: str) -> float:
    """A library's mean seconds a live round."""
    return float(np.mean([seconds for seconds, _ in live_runs()[name]]))


def live() -> str:
    """`decide` + `observe`, refits included."""
    rows = []
    for name, runs in live_runs().items():
        seconds, regret = map(np.array, zip(*runs, strict=True))
        rows.append(
            [
                name,
                f"{1e6 * mean_round(name):.0f}",
                f"{1e6 * np.median(seconds):.0f}",
                f"{mean_round('bayesianbandits') / mean_round(name):.1f}×",
                f"{regret.mean():.0f} ± {regret.std(ddof=1) / LIVE_RUNS**0.5:.0f}",
            ]
        )
    return markdown(["Library", "Mean µs", "Median µs", "Speed, by the mean", "Regret"], rows)


def simulate() -> str:
    """100 runs of 20,000 rounds against the bayesianbandits loop: medians of turns taken."""
    rows = []
    policies = {"Default CompTS": bb.CompTS(), "The peer's models": peers_models()}
    for name, policy in policies.items():
        first, result = timed(bb.simulate, ENV, policy, ROUNDS, 100)
        ours, peer = np.zeros((2, TURNS))
        for turn in range(TURNS):  # so that a change in the machine's speed meets both
            peer[turn] = live_run("bayesianbandits", turn, LIVE_ROUNDS)[0].mean()
            ours[turn] = timed(bb.simulate, ENV, policy, ROUNDS, 100)[0] / (100 * ROUNDS)
        low, middle, high = np.quantile(peer / ours, [0, 0.5, 1])
        summary = result.summary().iloc[0]
        regret = f"{summary['regret']:.0f} ± {summary['regret_se']:.0f}"
        times = [f"{first:.1f}", f"{1e6 * np.median(ours):.2f}"]
        rows.append([name, *times, f"{middle:.0f}× ({low:.0f} to {high:.0f})", regret])
    header = ["Policy", "First call, s", "µs a round, compiled", "Peer over ours", "Regret"]
    return markdown(header, rows)


def masked_logistic(x: Any, y: Any, mask: Any) -> None:
    """The compliance model in plain NumPyro."""
    weights = numpyro.sample("weights", dist.Normal().expand([x.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=x @ weights).mask(mask), obs=y)


def hmc() -> str:
    """A run with HMC in the loop, against 200 NUTS refits estimated from four of them."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (ROUNDS, 10))
    y = rng.random(ROUNDS) < 1 / (1 + np.exp(-x @ rng.normal(size=10)))
    options = {"num_warmup": 500, "num_samples": 500, "progress_bar": False, "jit_model_args": True}
    chain = MCMC(NUTS(masked_logistic), **options)

    def refit(rows: int, padded: bool) -> None:
        size = ROUNDS if padded else rows
        chain.run(jax.random.key(rows), x[:size], y[:size], np.arange(size) < rows)
        jax.block_until_ready(chain.get_samples())

    refit(100, padded=True)
    sizes, totals = (2_500, 7_500, 12_500, 17_500), {}
    for name, padded in {"padded to one shape": True, "on the rows so far": False}.items():
        total = 200 * np.mean([timed(refit, rows, padded)[0] for rows in sizes])
        totals[f"NumPyro NUTS every 100 rounds, {name}"] = total
    policy = bb.CompTS(inference=bb.HMC())
    for name, runs in {"one run": 1, "each of 4 runs": 4}.items():
        bb.simulate(ENV, policy, ROUNDS, runs, seed=1)
        seconds, result = timed(bb.simulate, ENV, policy, ROUNDS, runs)
        regret = result.summary()["regret"].item()
        totals[f"bayesbandits, {name} (regret {regret:.0f})"] = seconds / runs
    return markdown(["Method", "Seconds a run"], [[k, f"{v:.2f}"] for k, v in totals.items()])


def batch() -> str:
    """Learn a million logged rows, then decide for 10,000 contexts; d = 10, 50 named actions."""
    rng = np.random.default_rng(0)
    weights, x = rng.normal(size=(50, 10)), rng.uniform(-1, 1, (10**6, 10))
    action = rng.integers(50, size=len(x))
    y = (x * weights[action]).sum(1) + 0.5 * rng.normal(size=len(x))
    contexts, rows = rng.uniform(-1, 1, (10_000, 10)), []
    values = contexts @ weights.T
    for name, make in BATCH.items():
        models = [make(50) for _ in range(3)]
        fits = [timed(model.fit, x, action, y)[0] for model in models]
        calls = [timed(models[-1].decide, contexts) for _ in range(6)]
        regret = (values.max(1) - values[np.arange(len(values)), calls[0][1]]).sum()
        again = 1e3 * np.median([seconds for seconds, _ in calls[1:]])
        times = [f"{fits[0]:.2f}", f"{min(fits[1:]):.2f}", f"{1e3 * calls[0][0]:.0f}"]
        rows.append([name, *times, f"{again:.0f}", f"{regret:.1f}"])
    header = ["Library", "Fit, first, s", "Fit, again, s", "Decide, first, ms", "Decide, again, ms"]
    return markdown([*header, "Regret"], rows)


def start() -> str:
    """From a new process to its first decision, and to its hundredth round."""

    def process(name: str, rounds: int, settings: dict[str, str]) -> float:
        script = (
            f"import numpy as np, contenders\ndecide = contenders.LIVE[{name!r}](0)\n"
            "x = np.random.default_rng(0).uniform(-1, 1, (50, 10))\naction, observe = decide(x)\n"
            f"for t in range({rounds}):\n"
            "    observe(action if t % 4 else 0, t % 3)\n    action, observe = decide(x)"
        )
        call = {"cwd": Path(__file__).parent, "env": os.environ | settings, "check": True}
        return timed(subprocess.run, [sys.executable, "-c", script], **call)[0]

    with tempfile.TemporaryDirectory() as folder:
        cached = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        process("bayesbandits", 100, cached)
        cases = {
            "bayesbandits": ("bayesbandits", {}),
            "bayesbandits, persistent cache": ("bayesbandits", cached),
            "bayesianbandits": ("bayesianbandits", {}),
        }
        rows = [
            [label, *(f"{process(name, rounds, settings):.1f}" for rounds in (0, 100))]
            for label, (name, settings) in cases.items()
        ]
    return markdown(["Library", "First decision, s", "100 rounds, s"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (live, simulate, hmc, batch, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {list(parts)}; default: all")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    for name in parser.parse_args().parts or parts:
        print(f"\n{parts[name].__doc__}\n\n{parts[name]()}", flush=True)


if __name__ == "__main__":
    main()
