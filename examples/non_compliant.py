"""Every experiment of "Non-Compliant Bandits" (Kveton, Liu, Kruijssen and Nie).

    python examples/non_compliant.py --data DATA_FOLDER    # holds ml-1m and ml-100k
    python examples/non_compliant.py --quick

Each batch of runs is stored as it ends. A later call skips what is stored, and with a larger
--runs extends it. Figures and tables show all stored runs. Delete the folder to start afresh.
"""

import argparse
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from tqdm.auto import tqdm

import bayesbandits as bb
from bayesbandits.policies.published import guarantee

ROUNDS, POINTS, BATCH = 20_000, 100, 100
FIRST_SEED = 10_000  # settings were chosen on seeds below it
MEASURES = ("compliant_regret", "regret")
KINDS = ("full", "stochastic", "deterministic")
TS, UCB, OURS = "CompTS, published", "CompUCB, published", "CompUCB, adaptive"
WIDER = "EnsembleNN, wider prior"
BASELINES = ("LinUCB", "LinTS", "EnsembleNN", WIDER)
PAPER = (*BASELINES, TS, UCB)
DEFAULTS = ("CompTS, default", "CompUCB, default")
OUR_TS, RISING = "CompTS, same priors", "CompUCB, same priors"
LEARNED, RICHER = "CompTS, learned override", "CompTS, richer compliance"
COLOURS = dict(
    zip(
        (*PAPER, OURS, *DEFAULTS, OUR_TS, RISING, LEARNED, RICHER),
        ["C0", "C1", "C2", "lime", "C3", "C4", "black", "C9", "C8", "C7", "navy", "C5", "C6"],
        strict=True,
    )
)


class Curve(NamedTuple):
    """One policy in one world. `make_env` is put off, since it may have to read MovieLens."""

    label: str
    world: str
    make_env: Callable[[], bb.Env]
    policy: Any


Figure = dict[str, list[Curve]]  # by panel title


def bumps(x: Any, y: Any = None) -> None:
    """Logistic regression plus 48 random cosines, close to a Gaussian process over x."""
    rng = np.random.default_rng(0)
    waves = jnp.cos(x @ rng.normal(size=(x.shape[1], 48)) + rng.uniform(0, 2 * np.pi, 48))
    basis = jnp.hstack([x, waves * (2 / 48) ** 0.5])
    weights = numpyro.sample("weights", dist.Normal().expand([basis.shape[1]]).to_event(1))
    with numpyro.plate("row", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=basis @ weights), obs=y)


def policies(d: int, rounds: int, seen: int | None = None, **published: Any) -> dict[str, Any]:
    """By label, for d true features. The compliance models see the first `seen` columns."""
    rewarded, complied = (None, None) if seen is None else (range(d), range(seen))
    reward = bb.models.linear(1.0, 0.5, intercept=False, features=rewarded)
    compliance = bb.models.logistic(1.0, intercept=False, features=complied)
    published |= {"reward_features": rewarded, "compliance_features": complied}
    same = {"reward": reward, "compliance": compliance, "override_value": 0, "credit": "taken"}
    richer = bb.models.custom(bumps, range(seen or d))
    return {
        "LinUCB": bb.LinUCB(reward=reward, alpha=guarantee.reward_width(d, rounds, 0.5, 1, d**0.5)),
        "LinTS": bb.LinTS(reward=reward),
        "EnsembleNN": bb.EnsembleNN(),
        WIDER: bb.EnsembleNN(prior_variance=0.3),
        TS: bb.CompTS.published(**published),
        UCB: bb.CompUCB.published(horizon=rounds, **published),
        OURS: bb.CompUCB(quantile="adaptive", **same),
        RISING: bb.CompUCB(**same),
        OUR_TS: bb.CompTS(**same),
        LEARNED: bb.CompTS(**same | {"override_value": None}),
        RICHER: bb.CompTS(**same | {"compliance": richer}, inference={"compliance": bb.Laplace()}),
        DEFAULTS[0]: bb.CompTS(),
        DEFAULTS[1]: bb.CompUCB(),
    }


def figures(rounds: int, data: Path | None) -> dict[str, Figure]:
    """The paper's five figures, then two of our own. Without `data`, none on MovieLens."""

    def synthetic(
        labels: Any, named: Any = None, hide: bool = False, **options: Any
    ) -> list[Curve]:
        env = bb.envs.synthetic(**options)
        named = named or policies(env.features, rounds)
        world = bb.envs.complied_only(env) if hide else env
        return [Curve(label, repr(world), lambda: world, named[label]) for label in labels]

    def movielens(size: str, kind: str) -> list[Curve]:
        make_env = functools.cache(lambda: bb.envs.movielens(data / f"ml-{size}", kind))
        named, labels = (
            policies(25, rounds),
            (*PAPER, OURS, DEFAULTS[1], *[RISING] * (kind == "stochastic")),
        )
        return [
            Curve(label, f"MovieLens {size} {kind}", make_env, named[label]) for label in labels
        ]

    def sized(d: int, k: int) -> list[Curve]:
        # Fewer candidates than features can never make the Gram matrix invertible.
        named = policies(d, rounds, exploration_limit=2 * d if k < d else None)
        return synthetic((*PAPER, OURS), named, features=d, actions=k)

    common, modelled = (*PAPER, OURS), (TS, UCB, OURS)
    baselines, over, under = synthetic(BASELINES), policies(10, rounds, 15), policies(10, rounds, 8)
    found = {
        "1": {
            f"({letter}) {kind.capitalize()} compliance": synthetic(
                (*common, *DEFAULTS, RISING, *[OUR_TS] * (kind == "stochastic")), compliance=kind
            )
            for letter, kind in zip("abc", KINDS, strict=True)
        },
        "2": {
            "(a) 5 irrelevant features": baselines + synthetic(modelled, over, irrelevant=5),
            "(b) The right features": synthetic(common),
            "(c) 2 features left out": baselines + synthetic((*modelled, LEARNED, RICHER), under),
        },
        "3": {f"d = {d}, K = {k}": sized(d, k) for d in (5, 10, 25) for k in (20, 50, 100)},
        "fresh": {
            "(a) The right features": synthetic(common, fresh=True),
            "(b) 2 features left out": synthetic(BASELINES, fresh=True)
            + synthetic((*modelled, LEARNED, RICHER), under, fresh=True),
        },
        "unseen": {
            "(a) Every reward seen": synthetic(("LinTS", *modelled, DEFAULTS[1])),
            "(b) Seen only after compliance": synthetic(
                ("LinTS", *modelled, DEFAULTS[1]), hide=True
            ),
        },
    }
    if data is not None:
        found["4"] = {
            f"({letter}) {kind.capitalize()} compliance": movielens("1m", kind)
            for letter, kind in zip("abc", KINDS, strict=True)
        }
        rules = [("1m", "age"), *itertools.product(("1m", "100k"), ("lapse", "activity"))]
        found["5"] = {
            f"({letter}) {rule.capitalize()} rule, {size.upper()}": movielens(size, rule)
            for letter, (size, rule) in zip("abcde", rules, strict=True)
        }
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class Store:
    """A file for each batch of each curve. Batch b has one seed, so all curves are paired."""

    folder: Path
    rounds: int

    def path(self, curve: Curve, batch: int) -> Path:
        """Named after everything that the results depend on, bar the library's code."""
        policy = repr(curve.policy).replace(repr(bumps), "bumps")
        digest = hashlib.sha256(f"{curve.world} {policy} {self.rounds}".encode()).hexdigest()
        return self.folder / "runs" / f"{digest[:16]}-{batch}.npy"

    def batches(self, curve: Curve) -> Iterator[np.ndarray]:
        """The stored batches (measure, run, point), in order."""
        paths = (self.path(curve, batch) for batch in itertools.count())
        return map(np.load, itertools.takewhile(Path.exists, paths))

    def lacking(self, curve: Curve, runs: int) -> list[tuple[int, int]]:
        """The batches to compute and their sizes."""
        sizes = [min(BATCH, runs - first) for first in range(0, runs, BATCH)]
        stored = [batch.shape[1] for batch in self.batches(curve)] + [0] * len(sizes)
        return [(batch, size) for batch, size in enumerate(sizes) if stored[batch] < size]

    def compute(self, curve: Curve, batch: int, runs: int) -> None:
        """Simulate one batch, and store it whole or not at all."""
        size = {"rounds": self.rounds, "runs": runs, "every": -(-self.rounds // POINTS)}
        seed, path = FIRST_SEED + batch, self.path(curve, batch)
        data = bb.simulate(curve.make_env(), curve.policy, seed=seed, progress=False, **size).data
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(unfinished := path.with_suffix(".part.npy"), [data[m][0] for m in MEASURES])
        unfinished.replace(path)

    def results(self, curves: list[Curve]) -> dict[str, np.ndarray]:
        """All runs (measure, run, point) of the curves that have any, by label."""
        found = {curve.label: list(self.batches(curve)) for curve in curves}
        return {label: np.concatenate(parts, axis=1) for label, parts in found.items() if parts}


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean over the first axis."""
    return values.std(axis=0, ddof=1) / len(values) ** 0.5


def draw(panels: dict[str, dict[str, np.ndarray]], rounds: int, path: Path) -> None:
    """Mean compliant regret ± 2 s.e. On these axes, linear regret has slope 1."""
    columns = min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = plt.figure(figsize=(4.2 * columns, 4.4 * rows), layout="constrained")
    figure.get_layout_engine().set(wspace=0.06)
    step = -(-rounds // POINTS)
    t = np.append(np.arange(step, rounds, step), rounds)
    for i, (title, results) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(rows, columns, i, title=title, xscale="log", yscale="log")
        for label, (regret, _) in results.items():
            mean, error = regret.mean(axis=0), 2 * standard_error(regret)
            ax.plot(t, mean, color=COLOURS[label], label=f"{label} ({len(regret)})")
            low = np.maximum(mean - error, mean / 3)
            ax.fill_between(t, low, mean + error, color=COLOURS[label], alpha=0.1, linewidth=0)
        ax.set(xlabel="Round", ylabel="Compliant regret", xlim=(t[0], rounds))
        ax.spines[["top", "right"]].set_visible(False)
        place = {"loc": "upper center", "bbox_to_anchor": (0.45, -0.2), "ncols": 2}
        ax.legend(title="Policy (runs)", fontsize=7, title_fontsize=7, frameon=False, **place)
    figure.savefig(path, dpi=90)
    plt.close(figure)


def summarise(results: dict[str, np.ndarray]) -> pd.DataFrame:
    """Final compliant regret, its ratio to published CompTS's on shared runs, delivered regret."""
    rows = {}
    for label, (regret, delivered) in results.items():
        final, half = regret[:, -1], regret[:, regret.shape[1] // 2 - 1]
        rows[label] = {
            "runs": len(final),
            "mean": final.mean(),
            "se": standard_error(final),
            "median": np.median(final),
            "worst_decile": np.sort(final)[-max(1, len(final) // 10) :].mean(),
            "growth": final.mean() / half.mean(),  # in the second half: 2 is linear
            "delivered": delivered[:, -1].mean(),
            "delivered_se": standard_error(delivered[:, -1]),
        }
        if TS in results:
            rows[label] |= paired_ratio(final, results[TS][0, :, -1])
    return pd.DataFrame.from_dict(rows, orient="index")


def paired_ratio(regret: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    """The ratio of means over the runs that both have, with a 95% bootstrap interval."""
    count = min(len(regret), len(baseline))
    picks = np.random.default_rng(0).integers(count, size=(4000, count))
    low, high = np.quantile(regret[picks].mean(1) / baseline[picks].mean(1), [0.025, 0.975])
    return {"ratio": regret[:count].mean() / baseline[:count].mean(), "low": low, "high": high}


@dataclass(frozen=True)
class Bounded(bb.envs.Overriding):
    """A world within Theorem 1's assumptions: ‖x‖ = ‖θ‖ = ‖ψ‖ = 1 and 0 ≤ f ≤ 1."""

    takes_any_key = True

    def reset(self, key: Any) -> Any:
        """The direction of ψ."""
        return jax.random.uniform(key, maxval=2 * np.pi)

    def actions(self, world: Any, t: Any, key: Any) -> tuple[Any, Any, Any]:
        """Ten points on the half of the unit circle around θ = (1, 0)."""
        angle = jax.random.uniform(key, (10,), minval=-np.pi / 2, maxval=np.pi / 2)
        x = jnp.column_stack([jnp.cos(angle), jnp.sin(angle)])
        return x, x[:, 0], jax.nn.sigmoid(jnp.cos(angle - world))


def theorem(rounds: int, runs: int) -> dict[str, float]:
    """Theorem 1's bound beside the regret of the policy that it is about, and of random play."""
    slope = np.exp(2) / (1 + np.exp(2)) ** 2
    constants = {"least_slope": slope, "weight_bound": 1.0}
    eigenvalue = guarantee.required_eigenvalue(2, rounds, least_slope=slope)
    # E xxᵀ = I/2, so by the matrix Chernoff bound exploring has ended by then, bar 1 run in n.
    exploration = int(2 * eigenvalue + 4 * (eigenvalue * np.log(2 * rounds)) ** 0.5)
    exploration += int(4 * np.log(2 * rounds)) + 2
    explore = {"least_eigenvalue": eigenvalue, "exploration_limit": rounds}
    # The theorem is about the unpenalised estimate.
    policy = bb.CompUCB.published(
        horizon=rounds, reward_cap=1, compliance_ridge=1e-3, **explore, **constants
    )
    named = {"CompUCB": policy, "Uniform": bb.Uniform()}
    table = bb.simulate(Bounded(), named, rounds, runs, FIRST_SEED, every=rounds).summary()
    bound = bb.regret_bound(2, rounds, exploration=exploration, **constants)
    return {"rounds": rounds, "runs": runs, "bound": bound, **table["compliant_regret"]}


def main(argv: list[str] | None = None) -> None:
    """Compute what is lacking, then draw and tabulate all that is stored."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, help="the folder that holds ml-1m and ml-100k, for Figures 4 and 5")
    add("--out", type=Path, default=Path("results/non_compliant"))
    add("--runs", type=int, default=100, help="the runs of a curve; 0 only draws")
    add("--only", nargs="+", default=[""], help='panels by their start, such as 3 or "1 (b)"')
    add("--policies", nargs="+", default=[""], help="policies by the start of their label")
    add("--theorem", action="store_true", help="check Theorem 1 instead")
    add("--quick", action="store_true", help="Figure 1b with 4 runs of 500 rounds")
    args = parser.parse_args(argv)
    if args.runs < 0 or args.runs == 1:
        parser.error("a standard error needs at least 2 runs")
    rounds, runs = (500, min(args.runs, 4)) if args.quick else (ROUNDS, args.runs)
    only = ["1 (b)"] if args.quick and args.only == [""] else args.only
    store = Store(args.out / "quick" if args.quick else args.out, rounds)
    if args.theorem:
        print(pd.DataFrame([theorem(n, runs) for n in (rounds, 10 * rounds)]).round().to_string())
        return

    found, work = figures(rounds, args.data), {}
    chosen = [
        curve
        for name, figure in found.items()
        for title, curves in figure.items()
        for curve in curves
        if f"{name} {title}".startswith(tuple(only))
        and curve.label.startswith(tuple(args.policies))
    ]
    if not chosen:
        parser.error(f"--only and --policies match nothing. The figures are {list(found)}.")
    for curve in chosen:
        for batch, size in store.lacking(curve, runs):
            work[store.path(curve, batch)] = curve, batch, size
    with tqdm(total=sum(size for *_, size in work.values()), unit=" runs") as bar:
        for curve, batch, size in work.values():
            bar.set_description(curve.label)
            store.compute(curve, batch, size)
            bar.update(size)
    report(found, store)


def report(found: dict[str, Figure], store: Store) -> None:
    """Write a picture of each figure and one table of all, and print the table."""
    tables = {}
    for name, figure in found.items():
        panels = {title: runs for title, one in figure.items() if (runs := store.results(one))}
        if panels:
            draw(panels, store.rounds, store.folder / f"non-compliant-{name}.png")
            tables |= {f"{name} {title}": summarise(runs) for title, runs in panels.items()}
    if tables:
        table = pd.concat(tables, names=["panel", "policy"]).round(2)
        table.to_csv(store.folder / "summary.csv")
        print(table.to_string(), f"\nFigures and table are in {store.folder}")


if __name__ == "__main__":
    main()
