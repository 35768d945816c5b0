"""The default policies beside other libraries, on real tables and in worlds that are hard.

uv run --group peers benchmarks/bakeoff.py TABLES [--seeds 3] [--only PATTERN] [--worlds PATTERN]

TABLES is a folder of CSV files with a column "label". Everyone meets the same rounds. A peer is
reported at its one setting with the lowest geometric mean in each group of worlds.
"""

import functools
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from resumable import markdown, parser_for, step
from scipy.special import expit, logit

# From a context: the proposal, and a function that takes the action taken and the reward or None.
Decide = Callable[[np.ndarray], tuple[int, Callable[[int, float | None], Any]]]


class World(NamedTuple):
    """T rounds: contexts (T, d); each action's mean, reward and replacement (T, K); and reports."""

    x: np.ndarray
    mean: np.ndarray
    reward: np.ndarray
    taken: np.ndarray
    is_reported: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, mean: np.ndarray, reward: np.ndarray) -> "World":
        taken = np.tile(np.arange(mean.shape[1]), (len(x), 1))
        return cls(x, mean, reward, taken, np.ones(len(x), bool))


def table(path: Path, is_ruled: bool, rng: np.random.Generator) -> World:
    """Up to 5,000 shuffled rows. With rules, a third of the actions give way to another where one
    column is above its median, and half of all rewards are lost."""
    rows = pd.read_csv(path).sample(frac=1, random_state=rng)[:5000]
    x = pd.get_dummies(rows.drop(columns="label")).to_numpy(float)
    right = pd.get_dummies(rows["label"]).to_numpy(float)
    world, count = World.of(x, right, right), right.shape[1]
    if not is_ruled:
        return world
    order = rng.permutation(count)
    for action in order[: -(-count // 3)]:
        column = x[:, rng.integers(x.shape[1])]
        world.taken[column > np.median(column), action] = order[-1]
    return world._replace(is_reported=rng.random(len(x)) < 0.5)


def shop(kind: str, rng: np.random.Generator) -> World:
    """Ten offers near 2% over 40,000 rounds: with 5 columns, with baskets, or with a stock-out."""
    x = rng.normal(size=(40_000, 5))
    slopes = rng.normal(0, 0.13, (5, 1)) + rng.normal(0, 0.13, (5, 10))
    mean = expit(logit(0.02) + rng.normal(0, 0.35, 10) + x @ slopes * (kind == "clicks"))
    basket = rng.lognormal(-(1.5**2) / 2, 1.5, (len(x), 1)) if kind == "revenue" else 1.0
    world = World.of(x, mean, (rng.random((len(x), 1)) < mean) * basket)
    if kind == "changing rules":
        world.taken[15_000:28_000, mean[0].argmax()] = mean[0].argmin()
    return world


def ours(policy: str, plain: bool, actions: int, seed: int) -> Decide:
    import bayesbandits as bb

    made = getattr(bb, policy)()
    agent = bb.Agent(made.plain() if plain else made, range(actions), seed=seed)

    def decide(x: np.ndarray) -> Any:
        decision = agent.decide(x)
        return decision.action, lambda taken, y: agent.observe(decision, taken=taken, reward=y)

    return decide


def vowpal_wabbit(options: str, actions: int, seed: int) -> Any:
    import vowpalwabbit

    rng = np.random.default_rng(seed)
    space = vowpalwabbit.Workspace(f"--cb_explore_adf -q ca --quiet --random_seed {seed} {options}")
    offers = [f"|a k{k}" for k in range(actions)]

    def decide(x: np.ndarray) -> Any:
        lines = ["shared |c " + " ".join(f"{j}:{v:.4f}" for j, v in enumerate(x)), *offers]
        chances = np.array(space.predict(lines))
        action = int(np.searchsorted(chances.cumsum(), rng.random() * chances.sum()))

        def learn(credited: int, y: float) -> None:
            lines[1 + credited] = f"0:{-y}:{chances[action]} {offers[credited]}"
            space.learn(lines)

        return action, learn

    return decide


def mabwiser(kind: str, alpha: float, actions: int, seed: int) -> Any:
    from mabwiser.mab import MAB, LearningPolicy

    bandit = MAB(list(range(actions)), getattr(LearningPolicy, kind)(alpha=alpha), seed=seed)
    started = []

    def decide(x: np.ndarray) -> Any:
        x = np.append(x, 1.0)[None]
        if not started:  # it cannot predict before a fit, and a row of zeros teaches nothing
            started.append(bandit.fit(np.zeros(1, int), np.zeros(1), 0 * x))
        return bandit.predict(x), lambda a, y: bandit.partial_fit(np.array([a]), np.array([y]), x)

    return decide


def bayesianbandits(kind: str, beta: float, actions: int, seed: int) -> Any:
    import bayesianbandits as peer

    arms = [peer.Arm(k, learner=peer.NormalRegressor(1.0, beta)) for k in range(actions)]
    policy = peer.ThompsonSampling() if kind == "LinTS" else peer.UpperConfidenceBound(0.84, 200)
    agent = peer.ContextualAgent(arms, policy, random_seed=seed)

    def decide(x: np.ndarray) -> Any:
        x = np.append(x, 1.0)[None]
        return agent.pull(x)[0], lambda a, y: agent.select_for_update(a).update(x, np.array([y]))

    return decide


def crediting(make: Any, credit: str, actions: int, seed: int) -> Decide:
    """A peer, which learns each reported reward for the action proposed or the action taken."""
    peer = make(actions, seed)

    def decide(x: np.ndarray) -> Any:
        action, learn = peer(x)

        def observe(taken: int, y: float | None) -> None:
            if y is not None:
                learn(taken if credit == "taken" else action, y)

        return action, observe

    return decide


def contenders(has_rules: bool) -> Iterator[tuple[str, str, Any]]:
    """Each library's name, a setting of it, and how to make that."""
    for policy in ("CompTS", "CompUCB"):
        yield policy, "default", functools.partial(ours, policy, False)
        yield f"{policy}, plain models", "default", functools.partial(ours, policy, True)
    grid: list[tuple[str, str, Any]] = [
        ("Vowpal Wabbit", name, functools.partial(vowpal_wabbit, options))
        for name, options in [
            ("default", ""),
            ("SquareCB", "--squarecb --gamma_scale 1000"),
            ("RegCB-opt", "--regcbopt --cb_type mtr --mellowness 0.001 --cb_min_cost -1"),
        ]
    ]
    for kind in ("LinUCB", "LinTS"):
        for alpha in (0.1, 0.3, 1.0):
            grid.append(
                (f"MABWiser {kind}", f"α {alpha}", functools.partial(mabwiser, kind, alpha))
            )
        for beta in (4.0, 40.0):
            make = functools.partial(bayesianbandits, kind, beta)
            grid.append((f"bayesianbandits {kind}", f"β {beta}", make))
    for name, setting, make in grid:
        for credit in ("taken", "proposed")[: 1 + has_rules]:
            label = f"{setting}, {credit}" if has_rules else setting
            yield name, label, functools.partial(crediting, make, credit)


def regret(make: Any, is_ours: bool, build: Callable[[Any], World], seed: int) -> float:
    """The mean shortfall a round. Peers get their columns standardised in advance."""
    world = build(np.random.default_rng([seed, 1]))
    x = world.x if is_ours else (world.x - world.x.mean(0)) / np.maximum(world.x.std(0), 1e-9)
    value = np.take_along_axis(world.mean, world.taken, axis=1)
    decide, lost = make(value.shape[1], seed), 0.0
    for t, context in enumerate(x):
        action, observe = decide(context)
        taken = int(world.taken[t, action])
        observe(taken, float(world.reward[t, taken]) if world.is_reported[t] else None)
        lost += value[t].max() - value[t, action]
    return lost / len(x)


def main() -> None:
    parser = parser_for(__doc__, "bakeoff")
    parser.add_argument("tables", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for 'library: setting'")
    parser.add_argument("--worlds", default="", help="a pattern for the groups of worlds")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    paths = {path.name.split(".")[0]: path for path in sorted(args.tables.glob("*.csv*"))}
    groups = {
        title: {name: functools.partial(table, path, is_ruled) for name, path in paths.items()}
        for title, is_ruled in [("plain tables", False), ("ruled tables", True)]
    }
    for kind in ("clicks", "revenue", "changing rules"):
        groups[kind] = {kind: functools.partial(shop, kind)}
    for title, worlds in groups.items():
        if not re.search(args.worlds, title):
            continue
        best: dict[str, tuple[float, list[str]]] = {}
        for name, setting, make in contenders("rule" in title):
            if not re.search(args.only, f"{name}: {setting}"):
                continue
            folder, means = args.out / title / f"{name} {setting}", []
            for world, build in worlds.items():
                found = [
                    step(folder / f"{world} {seed}", regret, make, "Comp" in name, build, seed)[0]
                    for seed in range(args.seeds)
                ]
                means.append(np.mean(found))
            overall = float(np.exp(np.log(means).mean()))
            row = [name, setting, *(f"{value:.3g}" for value in (overall, *means))]
            best[name] = min(best.get(name, (np.inf, row)), (overall, row))
        header = [title.capitalize(), "Setting", "Geometric mean", *worlds]
        print(markdown(header, [row for _, row in best.values()]), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
