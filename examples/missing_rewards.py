"""The experiments of "Contextual Bandit with Missing Rewards" (Bouneffouf et al.).

    python examples/missing_rewards.py --data DATA [--quick]
    python examples/missing_rewards.py --redraw docs/figures    # from the summary there

DATA holds the publishers' files, in folders called covertype, cnae9, internet_ads and warfarin.
Each finished cell is saved, so a stopped run resumes. docs/missing-rewards.md has the findings.
"""

import argparse
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

import bayesbandits as bb
from bayesbandits.policies.published.kmeans import KMeans

TITLES = {
    "covertype": "Covertype",
    "cnae9": "CNAE-9",
    "internet_ads": "Internet Ads",
    "warfarin": "Warfarin",
}
RATES, CLUSTERS, ALPHAS = (0.1, 0.5, 0.75), (2, 5, 10, 15, 20), (0.0, 0.1, 0.25, 0.5, 1.0, 2.0)
RUNS = {"covertype": 5, "cnae9": 10, "internet_ads": 5, "warfarin": 5}
QUICK_ROUNDS, QUICK_RUNS = 300, 2
LONG_PASS, LONG_RUNS = 50_000, 3  # a projected policy gets fewer runs of so many rounds
SUMMARY = "missing-rewards.csv"
# Okabe and Ito's colours, which the colour-blind can tell apart, and a grey.
COLOURS = "#0072B2 #D55E00 #009E73 #E69F00 #56B4E9 #CC79A7 #000000 #F0E442 #999999".split()  # noqa: SIM905

# The best of LinUCB and five MLinUCBs in the paper's Table 2, for each of RATES.
PAPER_BEST = {
    "covertype": (0.884, 0.884, 0.880),
    "cnae9": (0.678, 0.608, 0.521),
    "internet_ads": (0.902, 0.903, 0.896),
    "warfarin": (0.656, 0.641, 0.624),
}
LOSSES: dict[str, dict[str, Any]] = {
    "none": {},
    "50% at random": {"rate": 0.5},
    "90% where x0 > 0": {"by_context": lambda x: 0.9 * (x[0] > 0)},
    "90% of rewards above 2": {"by_reward": lambda reward: 0.9 * (reward > 2)},
}

Sets = dict[str, tuple[pd.DataFrame, np.ndarray]]


def projected(model: Any) -> bb.Projected:
    """Optimism about `model` on 32 components: with softmax, the one configuration for all sets."""
    return bb.Projected(bb.LinUCB(alpha=0.3, reward=model, inference=bb.Laplace()), components=32)


class Cell(NamedTuple):
    """One simulation, and where its result goes: a table, a row and a column."""

    table: str
    row: str
    column: str
    policy: Any
    env: Any
    env_key: str  # changes whenever the environment does
    rounds: int
    runs: int

    @property
    def name(self) -> str:
        """That of the policy."""
        return self.column if self.table == "alpha" else self.row


def accuracy_cells(sets: Sets, quick: bool, most_rows: int) -> Iterator[Cell]:
    """Table 2, our variants of it, and the sweep over α."""
    main: dict[str, Any] = {"LinUCB": bb.LinUCB(alpha=0.25)}
    main |= {f"MLinUCB, N = {n}": bb.MLinUCB(clusters=n) for n in ((10,) if quick else CLUSTERS)}
    main["Projected softmax"] = projected(bb.models.softmax())
    same_prior = {"intercept": 0.5} | {f"component {j + 1}": 3.0 for j in range(32)}
    variants = {
        "MLinUCB, N = 10, m = 3": bb.MLinUCB(neighbours=3),
        "MLinUCB, N = 10, average per cluster": bb.MLinUCB(average="cluster"),
        "Projected logistic": projected(bb.models.logistic(same_prior)),
    }
    for name, (X, y) in sets.items():
        digest = hashlib.sha256(X.to_numpy().tobytes() + y.tobytes()).hexdigest()
        rounds, runs = min(len(y), most_rows), QUICK_RUNS if quick else RUNS[name]
        for rate in (0.5,) if quick else RATES:
            world = bb.envs.classification(X, y, missing=rate), f"{digest} {rate}", rounds, runs
            for row, policy in (main | (variants if rate == 0.5 and not quick else {})).items():
                cell = Cell(f"{rate:.0%} missing", row, TITLES[name], policy, *world)
                is_long = isinstance(policy, bb.Projected) and rounds >= LONG_PASS
                yield cell._replace(runs=LONG_RUNS) if is_long else cell
            if (name, rate) == ("cnae9", 0.5):
                for alpha in (0.25, 1.0) if quick else ALPHAS:
                    yield Cell("alpha", str(alpha), "LinUCB", bb.LinUCB(alpha=alpha), *world)
                    yield Cell("alpha", str(alpha), "MLinUCB", bb.MLinUCB(alpha=alpha), *world)


def loss_cells(quick: bool) -> Iterator[Cell]:
    """Each way of losing rewards against each policy, where actions are also overridden."""
    policies: dict[str, Any] = {
        "CompTS": bb.CompTS(),
        "CompUCB": bb.CompUCB(),
        "Greedy": bb.Greedy(),
        "EnsembleNN": bb.EnsembleNN(),
        "LinTS": bb.LinTS(),
        "LinUCB": bb.LinUCB(),
        "MLinUCB": bb.MLinUCB(),
        "CompTS, published": bb.CompTS.published(),
        "CompUCB, published": bb.CompUCB.published(),
    }
    if quick:
        policies = {name: policies[name] for name in ("CompTS", "MLinUCB")}
    size = (QUICK_ROUNDS, QUICK_RUNS) if quick else (2000, 100)
    for column in list(LOSSES)[:: 3 if quick else 1]:
        env = bb.envs.missing(bb.envs.synthetic(), **LOSSES[column])
        for name, policy in policies.items():
            yield Cell("losses", name, column, policy, env, column, *size)


def measure(cell: Cell, seed: int, folder: Path) -> list[float]:
    """Each run's regret for the table of losses, otherwise its accuracy; from disk if saved."""
    settings = repr((cell.policy, cell.env_key, cell.rounds, cell.runs, seed))
    path = folder / f"{hashlib.sha256(settings.encode()).hexdigest()[:16]}.json"
    if not path.exists():
        result = bb.simulate(cell.env, cell.policy, cell.rounds, cell.runs, seed, progress=False)
        values = result.data["regret" if cell.table == "losses" else "mean_reward"][0, :, -1]
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps({"settings": settings, "values": values.data.tolist()}))
        partial.replace(path)
    return json.loads(path.read_text())["values"]


def markdown(results: pd.DataFrame, table: str, sets: Sets) -> str:
    """One table of means ± standard errors; those of accuracy get two rows to compare with."""
    part, digits = results[results["table"] == table], 0 if table == "losses" else 3
    rows: dict[str, dict[str, str]] = {}
    for rate in (rate for rate in RATES if table == f"{rate:.0%} missing"):
        rows["Paper's best"] = {TITLES[n]: f"{PAPER_BEST[n][RATES.index(rate)]:.3f}" for n in sets}
        shares = {TITLES[name]: np.bincount(y).max() / len(y) for name, (_, y) in sets.items()}
        rows["Majority class"] = {title: f"{share:.3f}" for title, share in shares.items()}
    for cell in part.itertuples():
        text = f"{cell.mean:.{digits}f} ± {cell.error:.{digits}f}"
        rows.setdefault(cell.row, {})[cell.column] = text
    columns = list(part["column"].unique())
    lines = [[table, *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(cells.get(column, "") for column in columns)] for row, cells in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot_sweep(folder: Path) -> None:
    """Figure 5 from the summary: accuracy on CNAE-9 against α, beside our configuration."""
    results = pd.read_csv(folder / SUMMARY)
    figure, ax = plt.subplots(figsize=(7.5, 3.5), layout="constrained")
    sweeps = results.query("table == 'alpha'").groupby("column")
    for (name, part), colour, style in zip(sweeps, COLOURS, ("o-", "s-"), strict=False):
        points = part["row"].astype(float), part["mean"], 2 * part["error"]
        ax.errorbar(*points, fmt=style, color=colour, label=f"{name} ({part['runs'].iloc[0]})")
    ours = "table == '50% missing' and column == 'CNAE-9' and row == 'Projected softmax'"
    for cell in results.query(ours).itertuples():
        ax.axhline(cell.mean, color=COLOURS[2], linestyle="--", label=f"{cell.row} ({cell.runs})")
    figure.legend(
        title="Policy (runs); bars are ± 2 s.e.", frameon=False, loc="outside right center"
    )
    ax.set(xlabel="α", ylabel="Accuracy", title="CNAE-9, 50% of rewards missing")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / "missing-rewards-alpha.png", dpi=150)


def plot_components(sets: Sets, seed: int, path: Path) -> None:
    """Figures 1 to 4: the raw contexts on two principal components, by cluster and by class."""
    size = (3 * len(sets) + 0.5, 6)
    figure, axes = plt.subplots(2, len(sets), figsize=size, layout="constrained", squeeze=False)
    for (name, (X, y)), (top, bottom) in zip(sets.items(), axes.T, strict=True):
        centered = (X - X.mean()).to_numpy()
        variances, vectors = np.linalg.eigh(centered.T @ centered)
        shown = np.random.default_rng(seed).permutation(len(y))[:3000]
        points = centered[shown] @ vectors[:, [-1, -2]]
        for ax, groups in ((top, clusters_of(centered[shown])), (bottom, y[shown])):
            ax.scatter(*points.T, c=np.take(COLOURS, groups, mode="wrap"), s=5, linewidths=0)
            ax.set(xticks=[], yticks=[])
        top.set_title(f"{TITLES[name]}\n{variances[-2:].sum() / variances.sum():.1%} of variance")
    axes[0, 0].set_ylabel("By cluster (N = 5)")
    axes[1, 0].set_ylabel("By class")
    figure.savefig(path, dpi=100)


def clusters_of(x: np.ndarray) -> np.ndarray:
    """Each row's cluster after one pass of MLinUCB's k-means."""
    with jax.enable_x64(True):
        start = KMeans.empty(5, x.shape[1], bb.MLinUCB.batch)
        fitted, _ = jax.lax.scan(lambda means, row: (means.update(row, 1.0), None), start, x)
        return np.asarray(jax.lax.map(fitted.distances, x)).argmin(axis=1)


def load(folder: Path, names: list[str]) -> Sets:
    """Read each data set from its own folder, or else from `folder` itself."""
    paths = {name: folder / name if (folder / name).exists() else folder for name in names}
    return {name: getattr(bb.datasets, name)(path) for name, path in paths.items()}


def main(argv: list[str] | None = None) -> None:
    """Run what is not yet saved, then write the tables and figures."""
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("BAYESBANDITS_DATA", "data"))
    add("--quick", action="store_true", help="a few short runs, to see that all works")
    add("--only", nargs="+", choices=[*TITLES, "losses"], default=[*TITLES, "losses"])
    add("--policies", nargs="+", default=[""], help="policies by the start of their name")
    add("--redraw", type=Path, metavar="FOLDER", help=f"only draw Figure 5, from its {SUMMARY}")
    add("--rows", type=int, default=100_000, help="the most rows in a run (default: %(default)s)")
    add("--seed", type=int, default=0)
    add("--out", type=Path, default=Path("results/missing_rewards"))
    args = parser.parse_args(argv)
    if args.redraw:
        plot_sweep(args.redraw)
        return
    try:
        sets = load(args.data, [name for name in TITLES if name in args.only])
    except (FileNotFoundError, ValueError) as error:
        parser.exit(1, f"{error}\nSay where the data are with --data, or choose with --only.\n")

    out = args.out / "quick" if args.quick else args.out
    (out / "cells").mkdir(parents=True, exist_ok=True)
    cells = list(accuracy_cells(sets, args.quick, QUICK_ROUNDS if args.quick else args.rows))
    cells += loss_cells(args.quick) if "losses" in args.only else []
    cells = [cell for cell in cells if cell.name.startswith(tuple(args.policies))]
    if not cells:
        parser.error("--policies matches nothing. Try LinUCB, MLinUCB or Projected.")
    records, env_key = [], None
    for cell in (bar := tqdm(cells, unit=" cells")):
        bar.set_description(f"{cell.table}: {cell.row}, {cell.column}")
        if cell.table != "losses" and cell.env_key != env_key:
            jax.clear_caches()  # each compiled simulation holds a copy of its data set
            env_key = cell.env_key
        values = pd.Series(measure(cell, args.seed, out / "cells"))
        records.append((*cell[:3], cell.rounds, cell.runs, values.mean(), values.sem()))
    columns = ["table", "row", "column", "rounds", "runs", "mean", "error"]
    results = pd.DataFrame(records, columns=columns)
    results.round(4).to_csv(out / SUMMARY, index=False)

    tables = "\n\n".join(markdown(results, table, sets) for table in sorted(set(results["table"])))
    (out / "tables.md").write_text(tables + "\n", encoding="utf-8")
    if sets:
        plot_components(sets, args.seed, out / "missing-rewards-components.png")
    if (results["table"] == "alpha").any():
        plot_sweep(out)
    print(f"{tables}\n\nThe tables and figures are in {out}")


if __name__ == "__main__":
    main()
