"""Every inference method on five problems, inside the bandit loop: calibration, regret and time.

python -m benchmarks.study                       play what is lacking, then summarise and draw
python -m benchmarks.study --only Steep EP       only the cells whose names have all these words
python -m benchmarks.study --draw docs/figures   only draw, from the summary in that folder

Each world is drawn from the policy's own priors, so a right posterior covers exactly 90%. A second
part makes a right posterior too narrow or too wide, and measures the regret.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import xarray
from jax import Array
from numpyro.infer import BarkerMH

import bayesbandits as bb
from benchmarks import study_report
from benchmarks.gallery import Peak, Siblings, uniform
from benchmarks.resumable import parser_for, step
from models.hierarchical import hierarchical

SEEDS = range(5)  # settings were chosen on seeds from 99
PARTICLES = 64
METHODS = {
    "Gram": bb.Gram(),
    "Laplace": bb.Laplace(),
    "EP": bb.EP(),
    "SVI mean-field": bb.SVI("mean_field"),
    "SVI": bb.SVI(),
    "Pathfinder": bb.Pathfinder(),
    "Bootstrap": bb.Bootstrap(particles=PARTICLES),
    "Langevin": bb.Langevin(steps=20, particles=PARTICLES),
    "Barker": bb.MCMC(BarkerMH, particles=PARTICLES),
    "SMC": bb.SMC(particles=PARTICLES),
    "HMC": bb.HMC(particles=PARTICLES),
    "Auto": bb.Auto(),
}
ONLY_LOGISTIC = ("Gram", "EP")
SCALES = (0.1, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True)
class Compliance(bb.envs.Overriding):
    """Fifty candidates of ten features, with compliance weights of sd `steepness`."""

    steepness: float
    takes_any_key = True

    def reset(self, key: Array) -> tuple[Array, Array, Array]:
        weight_key, key = jax.random.split(key)
        x, (reward, compliance) = uniform(key, 50, 10), jax.random.normal(weight_key, (2, 10))
        return x, x @ reward, jax.nn.sigmoid(self.steepness * x @ compliance)

    def actions(self, world: Any, t: Array, key: Array) -> tuple[Array, Array, Array]:
        return world


def small_network(x: Array, y: Array | None = None) -> None:
    """y ~ Normal(tanh([1, x] · inner) · outer, 0.3), with three hidden units."""
    inner = numpyro.sample("inner", dist.Normal(0.0, 1.5).expand([x.shape[1] + 1, 3]))
    outer = numpyro.sample("outer", dist.Normal(0.0, 1.0).expand([3]))
    numpyro.sample("y", dist.Normal(jnp.tanh(inner[0] + x @ inner[1:]) @ outer, 0.3), obs=y)


class Problem(NamedTuple):
    """A policy for each method, and where it plays.

    Attributes:
        model: The model that the method serves.
        truth: That of `bb.calibrate`: "env" where the environment itself draws from the priors.
        fewer: The runs of the methods that cost too much for 500; 0 leaves one out.
    """

    policy: Callable[[Any], Any]
    env: Any
    model: str
    truth: str
    rounds: int
    is_logistic: bool
    fewer: dict[str, int]


def compliance_problem(steepness: float, **fewer: int) -> Problem:
    """CompTS with the true priors. The method serves its compliance model."""

    def policy(method: Any) -> Any:
        return bb.CompTS(
            reward=bb.models.linear(prior_scale=1.0, noise_scale=0.5, intercept=False),
            compliance=bb.models.logistic(prior_scale=steepness, intercept=False),
            inference={"compliance": method},
            override_value=0.0,
        )

    return Problem(policy, Compliance(steepness), "compliance", "env", 250, True, fewer)


def reward_problem(model: Any, env: Any, rounds: int, **fewer: int) -> Problem:
    """Thompson sampling where every action complies. The method serves its reward model."""

    def policy(method: Any) -> Any:
        return bb.LinTS(reward=model, inference=method)

    is_logistic = getattr(model, "family", None) == "logistic"
    return Problem(policy, env, "reward", "prior", rounds, is_logistic, fewer)


CLICKS = bb.models.logistic(prior_scale=1.0, prior_mean={"intercept": -5.0})
DEAREST = dict.fromkeys(("Pathfinder", "Bootstrap", "Barker", "SMC"), 50)
DEAR = DEAREST | {"HMC": 125, "Auto": 125}
DEARER = dict.fromkeys(("SVI mean-field", "SVI", "Langevin"), 125) | dict.fromkeys(DEAR, 50)
PROBLEMS = {
    "Smooth compliance": compliance_problem(1.0, **DEAR | {"Auto": 500}),
    "Steep compliance": compliance_problem(5.0, **DEAR),
    "Rare clicks": reward_problem(
        CLICKS, bb.envs.synthetic(4, 20), 250, **DEAR | {"HMC": 50, "Auto": 50}
    ),
    "Hierarchy": reward_problem(hierarchical, Siblings(6, 1), 50, **DEARER | {"Auto": 125}),
    "Small network": reward_problem(small_network, Peak(), 30, **DEARER | {"Bootstrap": 0}),
}
KNOWN_NOISE = bb.models.linear(prior_scale=1.0, noise_scale=0.5, intercept=False)
# Each with a method that is right, or nearly so, until it is tempered.
WIDTH_PROBLEMS = {
    "Linear rewards": (reward_problem(KNOWN_NOISE, bb.envs.synthetic(), 0), bb.ClosedForm()),
    "Smooth compliance": (PROBLEMS["Smooth compliance"], bb.Laplace()),
}
WIDTH_HORIZONS = [100, 2000]


class Cell(NamedTuple):
    """One method on one problem. `scale` is what its sds are multiplied by."""

    part: str
    title: str
    name: str
    scale: float
    problem: Problem
    method: Any
    horizons: list[int]
    runs: int

    @property
    def label(self) -> str:
        return f"{self.part}, {self.title}, {self.name}, {self.scale:g}, {self.runs} runs"

    def play(self, seed: int) -> Any:
        """One seed's share of the runs."""
        size = {"horizons": self.horizons, "simulations": self.runs // len(SEEDS)}
        policy, env, truth = self.problem.policy(self.method), self.problem.env, self.problem.truth
        return bb.calibrate(policy, env, truth=truth, seed=seed, progress=False, **size)


def cells(runs: int | None = None) -> Iterator[Cell]:
    """The whole study, with `runs` in every cell if that is given."""
    for title, problem in PROBLEMS.items():
        for name, method in METHODS.items():
            count = runs or problem.fewer.get(name, 500)
            if count and (problem.is_logistic or name not in ONLY_LOGISTIC):
                yield Cell("methods", title, name, 1.0, problem, method, [problem.rounds], count)
    for title, (problem, method) in WIDTH_PROBLEMS.items():
        for scale in SCALES:
            name, tempered = type(method).__name__, bb.Tempered(method, scale)
            yield Cell("width", title, name, scale, problem, tempered, WIDTH_HORIZONS, runs or 500)


def pooled(parts: list[Any]) -> Any:
    """Several seeds' calibrations as one."""
    ranks = xarray.concat([part.ranks for part in parts], "simulation")
    regret = xarray.concat([part.costs["regret"] for part in parts], "simulation")
    return replace(parts[0], ranks=ranks, costs=regret.to_dataset())


def summarise(cell: Cell, parts: list[Any]) -> Iterator[dict[str, Any]]:
    """A row for each horizon. Only the served model is judged, on offered and proposed actions."""
    judged = [cell.problem.model, f"{cell.problem.model} of proposal"]
    parts = [replace(part, ranks=part.ranks[judged]) for part in parts]
    whole = pooled(parts)
    # The median leaves out the seed that paid for compiling.
    seconds = np.median([part.costs["cpu_seconds"].item() for part in parts])
    for horizon in cell.horizons:
        table = whole.summary().droplevel("method").loc[horizon]
        offered, proposed = (table.loc[name] for name in judged)
        yield {
            "part": cell.part,
            "problem": cell.title,
            "method": cell.name,
            "scale": cell.scale,
            "rounds": horizon,
            "runs": cell.runs,
            "coverage": 100 * offered["coverage_90"],
            "coverage_se": 100 * offered["coverage_90_se"],
            "proposal": 100 * proposed["coverage_90"],
            "proposal_se": 100 * proposed["coverage_90_se"],
            "passed": whole.ok,
            "seeds_passed": sum(part.ok for part in parts),
            "regret": offered["regret"],
            "regret_se": offered["regret_se"],
            "ms": 1000 * seconds * len(SEEDS) / cell.runs,
        }


def main(argv: list[str] | None = None) -> None:
    """Play the chosen cells, and summarise every cell that is finished."""
    parser = parser_for(__doc__, "study")
    parser.add_argument("--only", nargs="+", default=[], help="words in a cell's name")
    parser.add_argument("--runs", type=int, help="the runs of every cell, at least 50")
    parser.add_argument("--draw", type=Path, metavar="FOLDER", help="where study.csv is")
    options, rows = parser.parse_args(argv), []
    for cell in () if options.draw else cells(options.runs):
        paths = {seed: options.out / cell.label / f"{seed}.pickle" for seed in SEEDS}
        if all(word in cell.label for word in options.only) or paths[SEEDS[-1]].exists():
            print(cell.label, flush=True)
            rows += summarise(cell, [step(path, cell.play, s)[0] for s, path in paths.items()])
    if rows:
        pd.DataFrame(rows).round(2).to_csv(options.out / "study.csv", index=False)
    elif not options.draw:
        parser.error(f"--only matches no cell. One is called {next(cells()).label!r}.")
    study_report.write(options.draw or options.out)


if __name__ == "__main__":
    main()
