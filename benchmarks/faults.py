"""How often `bb.diagnose` flags wrong models and posteriors, and how often right ones.

    python benchmarks/faults.py

Every case keeps its shapes from seed to seed, so each compiles once.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from resumable import markdown, parser_for, step
from scipy.special import expit

import bayesbandits as bb
from bayesbandits.inference.newton import climb

ROWS, BATCH = 2000, 10
LINEAR, LOGISTIC, POISSON = bb.models.linear(), bb.models.logistic(), bb.models.poisson()
ACTIONS = ["a", "b", "c"]

Rng = np.random.Generator


def normal(eta: np.ndarray, rng: Rng) -> np.ndarray:
    return eta + rng.normal(size=len(eta))


def clicks(eta: np.ndarray, rng: Rng) -> np.ndarray:
    return 1.0 * (rng.random(len(eta)) < expit(eta))


def table(model: Any, outcome: Any, rng: Rng, extra: Any = lambda x: 0, noise: int = 20) -> Any:
    """Three features that matter, `noise` that do not, and an `extra` term in the predictor."""
    x = rng.normal(size=(ROWS, 3 + noise))
    return bb.fit(model, x, outcome(x[:, :3] @ [0.6, -0.5, 0.3] + extra(x.T), rng))


def typo(column: int, value: float, rng: Rng) -> Any:
    """One wrong cell in row 7; the last column is the outcome."""
    x = rng.normal(size=(ROWS, 23))
    cells = np.column_stack([x, normal(x[:, 0], rng)])
    cells[7, column] = value
    return bb.fit(LINEAR, cells[:, :-1], cells[:, -1])


def distorted(factor: Callable[[np.ndarray], np.ndarray], rng: Rng) -> Any:
    """An exact posterior of 10 correlated features, with its covariance factor changed."""
    x = rng.normal(size=(60, 10)) + rng.normal(size=(60, 1))
    model = bb.models.linear(prior_scale=3.0, noise_scale=1.0, intercept=False)
    exact = bb.fit(model, x, normal(x @ rng.normal(0, 3, 10), rng))
    return replace(exact, belief=replace(exact.belief, factor=factor(exact.belief.factor)))


def separated(inference: Any, rng: Rng) -> Any:
    x = rng.normal(size=(30, 1))
    model = bb.models.logistic(prior_scale=10.0, intercept=False)
    return bb.fit(model, x + np.sign(x), x[:, 0] > 0, inference)


def bump(x: Any, y: Any = None) -> None:
    """A peak somewhere from 0 to 10. A climb from the middle often ends on a ripple of noise."""
    centre = numpyro.sample("centre", dist.Uniform(0, 10))
    height = numpyro.sample("height", dist.Normal(0, 2))
    level = numpyro.sample("level", dist.Normal(0, 2))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    mean = level + height * jnp.exp(-((x[:, 0] - centre) ** 2) / 2)
    numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def peaked(inference: Any, rng: Rng) -> Any:
    """300 rows that peak at 8.5."""
    x = rng.uniform(0, 10, 300)
    y = 1.5 * np.exp(-((x - 8.5) ** 2) / 2) + rng.normal(0, 0.7, 300)
    return bb.fit(bump, x[:, None], y, inference, int(rng.integers(1000)))


def on_a_ripple(rng: Rng) -> Any:
    """The Laplace approximation at a mode that is far from the peak."""
    posterior = peaked(bb.Laplace(), rng)
    with jax.enable_x64(True):
        while True:
            start = np.array([rng.normal(), -0.5, 0.3, 0.0])
            local = jax.tree.map(
                np.asarray, _climb(posterior.target, posterior.data, start).gaussian
            )
            if local.info["converged"] and local.mean[0] < 0.8:
                return replace(posterior, belief=local)


_climb = jax.jit(climb)


def played(rng: Rng, shift: float = 0.0, only_clicks: bool = False) -> bb.Agent:
    """1,000 rounds, a third overridden. Halfway, the rewards of "a" move by `shift`."""
    policy = bb.CompTS(reward=LINEAR, compliance=LOGISTIC, inference={"compliance": bb.Laplace()})
    agent = bb.Agent(policy, ACTIONS, seed=int(rng.integers(1000)))
    for batch in range(20):
        x = rng.normal(size=(50, 3))
        decisions = list(agent.decide_batch(pd.DataFrame(x, columns=["u", "v", "w"])))
        proposed = np.array([ACTIONS.index(decision.action) for decision in decisions])
        taken = (proposed + (rng.random(50) < expit(x[:, 2] - 1))) % 3
        reward = normal(x[:, 0] * (taken - 1) + shift * (batch >= 10) * (taken == 0), rng)
        if only_clicks:
            reward = np.where(rng.random(50) < 0.02 + 0.04 * taken, 1.0, np.nan)
        agent.observe_batch(decisions, taken=[ACTIONS[k] for k in taken], reward=reward)
    return agent


class Case(NamedTuple):
    """How to make a subject from a random generator, and words that its report should hold."""

    make: Callable[[Rng], Any]
    words: str = ""


def overdispersed(eta: np.ndarray, rng: Rng) -> np.ndarray:
    return rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, len(eta)))


SQUARE, PRODUCT = "change with x0", "x0 and x1 together"
WRONG = {
    "Linear, missing 0.2·x0²": Case(
        partial(table, LINEAR, normal, extra=lambda x: 0.2 * x[0] ** 2), SQUARE
    ),
    "Linear, missing 0.25·x0·x1": Case(
        partial(table, LINEAR, normal, extra=lambda x: 0.25 * x[0] * x[1]), PRODUCT
    ),
    "Logistic, missing 0.4·x0²": Case(
        partial(table, LOGISTIC, clicks, extra=lambda x: 0.4 * x[0] ** 2), SQUARE
    ),
    "Logistic, missing 0.5·x0·x1": Case(
        partial(table, LOGISTIC, clicks, extra=lambda x: 0.5 * x[0] * x[1]), PRODUCT
    ),
    "Linear, missing a step of 1 where x0 and x1 pass 0.5": Case(
        partial(table, LINEAR, normal, extra=lambda x: (x[0] > 0.5) & (x[1] > 0.5)), PRODUCT
    ),
    "Poisson on overdispersed counts": Case(
        partial(table, POISSON, overdispersed), "negative binomial"
    ),
    "Noise fixed at 0.6 of its size": Case(
        partial(table, bb.models.linear(noise_scale=0.6), normal), "noise_scale"
    ),
    "One outcome of 10,000": Case(partial(typo, -1, 1e4), "row 7, the outcome"),
    "One feature of 9,999": Case(partial(typo, 0, 9999), "row 7, x0"),
    "Posterior sds halved": Case(partial(distorted, lambda f: f / 2), "too narrow"),
    "Posterior sds doubled": Case(partial(distorted, lambda f: f * 2), "too wide"),
    "Posterior correlations dropped": Case(
        partial(distorted, lambda f: np.diag(np.linalg.norm(f, axis=1))), "prediction"
    ),
    "Laplace under separation": Case(partial(separated, bb.Laplace()), "off centre"),
    "Laplace at the wrong mode": Case(on_a_ripple, "another mode"),
    "Agent, one action's reward shifts by 1": Case(partial(played, shift=1.0), "half_life"),
    "Agent, only clicks are reported": Case(partial(played, only_clicks=True), "reward_window"),
}
RIGHT = {
    "Linear, no noise features": Case(partial(table, LINEAR, normal, noise=0)),
    "Linear": Case(partial(table, LINEAR, normal)),
    "Logistic, no noise features": Case(partial(table, LOGISTIC, clicks, noise=0)),
    "Logistic": Case(partial(table, LOGISTIC, clicks)),
    "Poisson": Case(partial(table, POISSON, lambda eta, rng: rng.poisson(np.exp(eta)))),
    "Linear with lognormal noise": Case(
        partial(table, LINEAR, lambda eta, rng: eta + rng.lognormal(size=len(eta)))
    ),
    "Linear with Student-t noise of 3 degrees": Case(
        partial(table, LINEAR, lambda eta, rng: eta + rng.standard_t(3, len(eta)))
    ),
    "Exact posterior": Case(partial(distorted, lambda f: f)),
    "Auto under separation": Case(partial(separated, bb.Auto())),
    "The peak under `bb.fit`": Case(partial(peaked, None)),
    "Agent with overrides": Case(played),
}


def trial(case: Case, seed: int) -> tuple[bool, bool]:
    """Whether the report is not `ok`, and whether a failed check holds the case's words."""
    report = bb.diagnose(case.make(np.random.default_rng(seed)), seed=seed)
    failed = [check for check in report.checks if check.status == "fail"]
    return not report.ok, any(case.words in check.finding + check.advice for check in failed)


def trials(case: Case, first: int) -> list[tuple[bool, bool]]:
    return [trial(case, seed) for seed in range(first, first + BATCH)]


def main() -> None:
    parser = parser_for(__doc__, "faults")
    parser.add_argument("--seeds", type=int, default=100, help="a multiple of 10")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*reward_window")  # the agent sees that fault too
    for kind, cases in {"Wrong": WRONG, "Right": RIGHT}.items():
        rows = []
        for name in (name for name in cases if options.only in name):
            folder = options.out / "".join(c if c.isalnum() else "-" for c in name)
            firsts = range(options.first, options.first + options.seeds, BATCH)
            steps = [step(folder / f"{at}.pkl", trials, cases[name], at) for at in firsts]
            flagged, named = np.sum([result for result, _ in steps], axis=(0, 1))
            seconds = np.median([seconds for _, seconds in steps]) / BATCH
            rows.append([name, str(flagged), *[str(named)] * (kind == "Wrong"), f"{seconds:.2f}"])
        header = [kind, f"Flagged, of {options.seeds}", *["Cause named"] * (kind == "Wrong")]
        print(markdown([*header, "CPU seconds a trial"], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
