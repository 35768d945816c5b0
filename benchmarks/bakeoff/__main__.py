"""The default policies beside other libraries, on real data and in worlds that are hard.

uv run --group peers python -m benchmarks.bakeoff DATA [--seeds 3] [--only RE] [--worlds RE]

DATA holds a folder "tables" of CSV files with a column "label", and MovieLens in "ml-100k". In each
group of worlds a peer plays at its one best setting, chosen in trials on another seed.
"""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bakeoff.players import Player, grids
from benchmarks.bakeoff.worlds import World, groups
from benchmarks.resumable import markdown, parser_for, step

TRIAL_SEED = 1000
TRIAL_ROUNDS = 1000  # on the tables, for the peers that take 2 ms a round


def regret(player: Player, build: Callable[[Any], World], seed: int, most: int | None) -> float:
    """The mean shortfall a round, over at most so many rounds."""
    world = build(np.random.default_rng([seed, 1]))
    value = np.take_along_axis(world.mean, world.taken, axis=1)[:most]
    decide, chosen = player(world, seed), np.empty(len(value), int)
    for first in range(0, len(value), world.batch):
        rounds = np.arange(first, first + world.batch)
        chosen[rounds], learn = decide(slice(first, first + world.batch))
        taken = world.taken[rounds, chosen[rounds]]
        learn(taken, np.where(world.is_reported[rounds], world.reward[rounds, taken], np.nan))
    return float(np.mean(value.max(1) - value[np.arange(len(value)), chosen]))


def scores(folder: Path, player: Player, worlds: Any, seeds: Any, most: Any = None) -> list[float]:
    """The geometric mean over the worlds, and then each world's mean over the seeds."""
    means = [
        np.mean([step(folder / f"{name} {s}", regret, player, build, s, most)[0] for s in seeds])
        for name, build in worlds.items()
    ]
    return [np.exp(np.log(means).mean()), *means]


def main() -> None:
    parser = parser_for(__doc__, "bakeoff")
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the libraries")
    parser.add_argument("--worlds", default="", help="a pattern for the groups of worlds")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for title, worlds in groups(args.data).items():
        rows = []
        for name, grid in grids(title).items():
            if not (re.search(args.worlds, title) and re.search(args.only, name)):
                continue
            most = TRIAL_ROUNDS if "tables" in title and "Lin" in name else None
            trials = {
                setting: scores(
                    args.out / title / f"{name} {setting}", player, worlds, [TRIAL_SEED], most
                )
                for setting, player in (grid.items() if len(grid) > 1 else ())
            }
            best = min(trials or grid, key=trials.get)
            found = scores(
                args.out / title / f"{name} {best}", grid[best], worlds, range(args.seeds)
            )
            rows.append([name, best, *(f"{value:.3g}" for value in found)])
        if rows:
            print(
                markdown([title.capitalize(), "Setting", "Geometric mean", *worlds], rows),
                "\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
