"""Every experiment of "Non-Compliant Bandits" (Kveton, Liu, Kruijssen and Nie).

    python examples/non_compliant.py --data DATA_FOLDER    # holds ml-1m and ml-100k
    python examples/non_compliant.py --quick
    python examples/non_compliant.py --redraw docs/figures  # from the curves kept there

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
from matplotlib.ticker import LogLocator
from tqdm.auto import tqdm

import bayesbandits as bb
from bayesbandits.policies.published import guarantee

ROUNDS, POINTS, BATCH = 20_000, 100, 100
FIRST_SEED = 10_000  # settings were chosen on seeds below it
MEASURES = {"compliant_regret": "Regret in g·f", "regret": "Regret in delivered reward"}
CURVES, KEPT_POINTS = "non-compliant-curves.csv", 12
KINDS = ("full", "stochastic", "deterministic")
TS, UCB, OURS = "CompTS, published", "CompUCB, published", "CompUCB, adaptive"
WIDER = "EnsembleNN, wider prior"
BASELINES = ("LinUCB", "LinTS", "EnsembleNN", WIDER)
DEFAULTS = ("CompTS, default", "CompUCB, default")
MODELLED = (TS, UCB, OURS, *DEFAULTS)
COMMON = (*BASELINES, *MODELLED)
NO_RIDGE = "CompTS, no ridge"
OUR_TS, RISING = "CompTS, same priors", "CompUCB, same priors"
LEARNED, RICHER = "CompTS, learned override", "CompTS, richer compliance"
# The policies that are drawn; the others are only in the table. The colours are Okabe and Ito's,
# which the colour-blind can tell apart.
LINES = {
    "LinTS": ("#000000", ":"),
    "LinUCB": ("#009E73", "-."),
    TS: ("#56B4E9", "--"),
    UCB: ("#E69F00", (0, (7, 2))),
    DEFAULTS[0]: ("#0072B2", "-"),
    DEFAULTS[1]: ("#D55E00", "-"),
}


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
    # A default policy needs a compliance model only to have columns hidden from it.
    blinkers = {"compliance": bb.models.logistic(features=complied)} if (seen or d) < d else {}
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
        NO_RIDGE: bb.CompTS.published(compliance_ridge=1e-3, **published),
        DEFAULTS[0]: bb.CompTS(**blinkers),
        DEFAULTS[1]: bb.CompUCB(**blinkers),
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
        named, labels = policies(25, rounds), (*COMMON, *[RISING] * (kind == "stochastic"))
        return [
            Curve(label, f"MovieLens {size} {kind}", make_env, named[label]) for label in labels
        ]

    def sized(d: int, k: int) -> list[Curve]:
        # Fewer candidates than features can never make the Gram matrix invertible.
        named = policies(d, rounds, exploration_limit=2 * d if k < d else None)
        return synthetic(COMMON, named, features=d, actions=k)

    baselines, over, under = synthetic(BASELINES), policies(10, rounds, 15), policies(10, rounds, 8)
    found = {
        "1": {
            f"({letter}) {kind.capitalize()} compliance": synthetic(
                (*COMMON, RISING, *[OUR_TS, NO_RIDGE] * (kind == "stochastic")), compliance=kind
            )
            for letter, kind in zip("abc", KINDS, strict=True)
        },
        "2": {
            "(a) 5 irrelevant features": baselines + synthetic(MODELLED, over, irrelevant=5),
            "(b) The right features": synthetic(COMMON),
            "(c) 2 features left out": baselines + synthetic((*MODELLED, LEARNED, RICHER), under),
        },
        "3": {f"d = {d}, K = {k}": sized(d, k) for d in (5, 10, 25) for k in (20, 50, 100)},
        "fresh": {
            "(a) The right features": synthetic(COMMON, fresh=True),
            "(b) 2 features left out": synthetic(BASELINES, fresh=True)
            + synthetic((*MODELLED, LEARNED, RICHER), under, fresh=True),
        },
        "unseen": {
            "(a) Every reward seen": synthetic(("LinTS", *MODELLED)),
            "(b) Seen only after compliance": synthetic(("LinTS", *MODELLED), hide=True),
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

    @property
    def points(self) -> np.ndarray:
        """The rounds at which regret is stored."""
        every = -(-self.rounds // POINTS)
        return np.append(np.arange(every, self.rounds, every), self.rounds)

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
        size = {"rounds": self.rounds, "runs": runs, "every": int(self.points[0])}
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


def mean_curves(results: dict[str, np.ndarray], t: np.ndarray) -> Iterator[dict[str, Any]]:
    """The means and standard errors of the policies that are drawn, at a few of the rounds t."""
    kept = np.unique(np.geomspace(1, len(t), KEPT_POINTS).round().astype(int) - 1)
    for label, point in itertools.product((one for one in LINES if one in results), kept):
        row = {"policy": label, "runs": results[label].shape[1], "round": t[point]}
        for name, values in zip(MEASURES, results[label][..., point], strict=True):
            row |= {name: values.mean(), f"{name}_se": standard_error(values)}
        yield row


def draw(curves: pd.DataFrame, path: Path) -> None:
    """One figure's mean regret ± 2 s.e. On these axes, linear regret has slope 1."""
    panels = list(curves.groupby("panel"))
    columns = min(3, len(panels))
    # A single row of panels gets a second one below it, with the other measure.
    shown = list(itertools.product(list(MEASURES)[: 2 if len(panels) <= 3 else 1], panels))
    rows, legend = -(-len(shown) // columns), {}
    figure = plt.figure(figsize=(max(3.3 * columns, 6.6), 2.7 * rows + 0.7), layout="constrained")
    for i, (measure, (title, panel)) in enumerate(shown):
        ax = figure.add_subplot(rows, columns, i + 1, xscale="log", yscale="log", xlabel="Round")
        for label, curve in panel.groupby("policy", sort=False):
            t, mean, error = curve["round"], curve[measure], 2 * curve[f"{measure}_se"]
            colour, dashes = LINES[str(label)]
            (legend[label],) = ax.plot(t, mean, color=colour, linestyle=dashes)
            low = np.maximum(mean - error, mean / 3)
            ax.fill_between(t, low, mean + error, color=colour, alpha=0.12, linewidth=0)
        ax.set_title(title if i < len(panels) else "", fontsize=10)
        ax.set_ylabel("" if i % columns else MEASURES[measure])
        ax.margins(x=0)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 3)))
            axis.set_major_formatter("{x:,g}")
        ax.minorticks_off()
        ax.spines[["top", "right"]].set_visible(False)
    runs = curves.groupby("policy")["runs"].min()
    labels = [f"{label} ({runs[label]} runs)" for label in legend]
    place = {"loc": "outside lower center", "ncols": 3, "handlelength": 3}
    figure.legend(legend.values(), labels, frameon=False, fontsize=9, **place)
    figure.savefig(path, dpi=140)
    plt.close(figure)


def redraw(folder: Path) -> None:
    """Draw every figure from the file of mean curves in `folder`."""
    for name, curves in pd.read_csv(folder / CURVES, dtype={"figure": str}).groupby("figure"):
        draw(curves, folder / f"non-compliant-{name}.png")


def summarise(results: dict[str, np.ndarray], t: np.ndarray) -> pd.DataFrame:
    """Final compliant regret, its ratio to published CompTS's on shared runs, delivered regret."""
    rows = {}
    for label, (regret, delivered) in results.items():
        final, half = regret[:, -1], regret[:, regret.shape[1] // 2 - 1]
        early = regret[:, min(t.searchsorted(1000), len(t) - 1)]
        rows[label] = {
            "runs": len(final),
            "at_1000": early.mean(),
            "at_1000_se": standard_error(early),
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
    add("--redraw", type=Path, metavar="FOLDER", help=f"only draw, from its {CURVES}")
    args = parser.parse_args(argv)
    if args.redraw:
        redraw(args.redraw)
        return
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
    """Write the mean curves, a picture of each figure and one table of all, and print the table."""
    tables, curves = {}, []
    for name, figure in found.items():
        for title, panel in figure.items():
            if runs := store.results(panel):
                tables[f"{name} {title}"] = summarise(runs, store.points)
                place = {"figure": name, "panel": title}
                curves += [place | row for row in mean_curves(runs, store.points)]
    if curves:
        pd.DataFrame(curves).round(1).to_csv(store.folder / CURVES, index=False)
        redraw(store.folder)
    if tables:
        table = pd.concat(tables, names=["panel", "policy"]).round(2)
        table.to_csv(store.folder / "non-compliant-summary.csv")
        print(table.to_string(), f"\nFigures and table are in {store.folder}")


if __name__ == "__main__":
    main()
