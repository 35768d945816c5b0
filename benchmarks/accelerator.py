"""Check a GPU's results against the CPU's, and time 10,000 runs on it.

python benchmarks/accelerator.py [agreement] [scale]
"""

import argparse
import time
from typing import Any

import jax
import numpy as np
from resumable import markdown

import bayesbandits as bb

ENV = bb.envs.synthetic(features=10, actions=50)


def cases() -> dict[str, tuple[bb.Env, Any]]:
    """Between them, every kind of update and refit."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1000)
    x = rng.normal(size=(3, 20))[y] + 2 * rng.normal(size=(1000, 20))
    classes = bb.envs.classification(x, y, missing=0.5)
    softmax = bb.LinUCB(alpha=0.3, reward=bb.models.softmax(), inference=bb.Laplace())
    return {
        "CompTS": (ENV, bb.CompTS()),
        "CompUCB, forgetting": (ENV, bb.CompUCB(half_life=500, history=200)),
        "CompTS, published": (ENV, bb.CompTS.published()),
        "CompTS, HMC": (ENV, bb.CompTS(inference=bb.HMC())),
        "EnsembleNN": (ENV, bb.EnsembleNN()),
        "MLinUCB": (classes, bb.MLinUCB()),
        "Projected softmax": (classes, bb.Projected(softmax, components=8)),
    }


def agreement() -> str:
    """Regret after 1,000 rounds in the same 50 worlds."""
    rows = []
    for name, (env, policy) in cases().items():
        regrets = []
        for device in (jax.devices("cpu")[0], jax.devices()[0]):
            with jax.default_device(device):
                regrets.append(bb.simulate(env, policy, 1000, 50).data["regret"].values[0, :, -1])
        cpu, gpu = regrets
        gap = f"{(gpu - cpu).mean():.2f} ± {(gpu - cpu).std(ddof=1) / len(cpu) ** 0.5:.2f}"
        rows.append([name, f"{cpu.mean():.1f}", gap, str(np.isclose(cpu, gpu, 1e-9).sum())])
    return markdown(["Policy", "CPU", "GPU minus CPU", "Runs that are equal"], rows)


def scale() -> str:
    """Default CompTS, in one call of `simulate`."""
    rows = []
    for runs, rounds in [(100, 2_000), (10_000, 2_000), (10_000, 20_000)]:
        seconds = []
        for _ in range(2):
            began = time.perf_counter()
            summary = bb.simulate(ENV, bb.CompTS(), rounds, runs).summary().iloc[0]
            seconds.append(time.perf_counter() - began)
        regret = f"{summary['regret']:.1f} ± {summary['regret_se']:.1f}"
        times = [*(f"{s:.1f}" for s in seconds), f"{1e6 * seconds[1] / (runs * rounds):.2f}"]
        rows.append([f"{runs:,}", f"{rounds:,}", *times, regret])
    return markdown(
        ["Runs", "Rounds", "First call, s", "Compiled, s", "µs a round", "Regret"], rows
    )


def main() -> None:
    parts = {part.__name__: part for part in (agreement, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {list(parts)}; default: all")
    names = parser.parse_args().parts or parts
    if jax.default_backend() == "cpu":
        parser.error("JAX sees no accelerator. Install its build for yours, such as jax[cuda13].")
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    for name in names:
        print(f"\n{parts[name].__doc__}\n\n{parts[name]()}", flush=True)


if __name__ == "__main__":
    main()
