"""Each library behind one interface, and the settings that it is tried at."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import bayesbandits as bb
from benchmarks.bakeoff.worlds import World

# From some rounds: the proposals, and a function of the actions taken and the rewards or NaN.
Decide = Callable[[slice], tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], Any]]]
Player = Callable[[World, int], Decide]

VOWPAL_WABBIT = {
    "default": "",
    "SquareCB, γ 1,000": "--squarecb --gamma_scale 1000",
    "SquareCB, γ 100": "--squarecb --gamma_scale 100",
    "SquareCB, γ 1,000, rate 0.05": "--squarecb --gamma_scale 1000 -l 0.05",
    "RegCB-opt": "--regcbopt --cb_type mtr --mellowness 0.001 --cb_min_cost -1",
    "RegCB-opt, rate 0.05": "--regcbopt --cb_type mtr --mellowness 0.001 --cb_min_cost -1 -l 0.05",
}


def ours(policy: Any, world: World, seed: int) -> Decide:
    named = range(world.mean.shape[1]) if world.items is None else None
    agent = bb.Agent(policy, named, seed=seed)
    rows = world.x.to_dict("records") if hasattr(world.x, "iloc") else world.x
    items = None if named else world.items.to_dict("records")

    def decide(at: slice) -> Any:
        if world.batch > 1:
            batch = agent.decide_batch(world.x[at])
            return batch.actions, lambda a, y: agent.observe_batch(batch, taken=a, reward=y)
        offered = None if named else [items[i] for i in world.offers[at.start]]
        one = agent.decide(rows[at.start], candidates=offered)
        return np.array([one.action]), lambda a, y: agent.observe(one, taken=a[0], reward=y[0])

    return decide


def standardised(x: Any) -> Any:
    """Peers get their numbers standardised in advance."""
    if not hasattr(x, "iloc"):
        return (x - x.mean(0)) / np.maximum(x.std(0), 1e-9)
    return x.apply(lambda c: standardised(c.to_numpy()) if c.dtype.kind in "fi" else c)


def vowpal_text(name: str, cell: Any) -> str:
    if isinstance(cell, str | tuple):
        return " ".join(f"{name}={token}" for token in ([cell] if isinstance(cell, str) else cell))
    return f"{name}:{cell:.4f}"


def vowpal_lines(frame: Any) -> list[str]:
    rows = pd.DataFrame(standardised(frame)).to_dict("records")
    return [" ".join(vowpal_text(*pair) for pair in row.items()) for row in rows]


def vowpal_wabbit(options: str, world: World, seed: int) -> Decide:
    import vowpalwabbit

    rng, contexts = np.random.default_rng(seed), vowpal_lines(world.x)
    space = vowpalwabbit.Workspace(
        f"--cb_explore_adf -q ca -b 22 --quiet --random_seed {seed} {options}"
    )
    named = [f"k{k}" for k in range(world.mean.shape[1])]
    items = np.array(
        [f"|a {line}" for line in (named if world.items is None else vowpal_lines(world.items))],
        object,
    )

    def one(t: int) -> tuple[int, list[str], float]:
        lines = [
            f"shared |c {contexts[t]}",
            *(items if world.items is None else items[world.offers[t]]),
        ]
        chances = np.array(space.predict(lines))
        action = int(np.searchsorted(chances.cumsum(), rng.random() * chances.sum()))
        return action, lines, chances[action]

    def decide(at: slice) -> Any:
        made = list(map(one, range(at.start, at.stop)))

        def learn(credited: np.ndarray, rewards: np.ndarray) -> None:
            for (_, lines, chance), action, y in zip(made, credited, rewards, strict=True):
                if y == y:
                    lines[1 + action] = f"0:{-y}:{chance} {lines[1 + action]}"
                    space.learn(lines)

        return np.array([action for action, *_ in made]), learn

    return decide


def linear_peer(world: World, predict: Any, fit: Any) -> Decide:
    """A peer that takes a matrix, to which a constant is added."""
    x = np.column_stack([standardised(world.x), np.ones(len(world.x))])

    def decide(at: slice) -> Any:
        def learn(credited: np.ndarray, y: np.ndarray) -> None:
            if (seen := ~np.isnan(y)).any():
                fit(credited[seen], y[seen], x[at][seen])

        return np.atleast_1d(predict(x[at])), learn

    return decide


def mabwiser(kind: str, alpha: float, world: World, seed: int) -> Decide:
    from mabwiser.mab import MAB, LearningPolicy

    actions = list(range(world.mean.shape[1]))
    bandit = MAB(actions, getattr(LearningPolicy, kind)(alpha=alpha), seed=seed)
    # It cannot predict before a fit, and a row of zeros teaches nothing.
    bandit.fit(np.zeros(1, int), np.zeros(1), np.zeros((1, world.x.shape[1] + 1)))
    return linear_peer(world, bandit.predict, bandit.partial_fit)


def bayesianbandits(kind: str, beta: float, world: World, seed: int) -> Decide:
    import bayesianbandits as peer

    arms = [
        peer.Arm(k, learner=peer.NormalRegressor(1.0, beta)) for k in range(world.mean.shape[1])
    ]
    policy = peer.ThompsonSampling() if kind == "LinTS" else peer.UpperConfidenceBound(0.84, 200)
    agent = peer.ContextualAgent(arms, policy, random_seed=seed)

    def fit(actions: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
        for action in np.unique(actions).tolist():
            agent.select_for_update(action).update(x[actions == action], y[actions == action])

    return linear_peer(world, agent.pull, fit)


def crediting_proposals(player: Player, world: World, seed: int) -> Decide:
    """A peer that learns each reward for the action proposed, not for the one taken."""
    inner = player(world, seed)

    def decide(at: slice) -> Any:
        actions, learn = inner(at)
        return actions, lambda _, y: learn(actions, y)

    return decide


def grids(group: str) -> dict[str, dict[str, Player]]:
    """Each library's settings. Only Vowpal Wabbit and our defaults take ids."""
    found: dict[str, dict[str, Player]] = {
        name: {"default": functools.partial(ours, getattr(bb, name)())}
        for name in ("CompUCB", "CompTS")
    }
    if group == "revenue":
        found["CompTS, linear()"] = {"plain": functools.partial(ours, bb.CompTS().plain())}
    peers = {
        "Vowpal Wabbit": {n: functools.partial(vowpal_wabbit, o) for n, o in VOWPAL_WABBIT.items()}
    }
    for kind in () if "ids" in group else ("LinUCB", "LinTS"):
        peers[f"MABWiser {kind}"] = {
            f"α {alpha}": functools.partial(mabwiser, kind, alpha) for alpha in (0.1, 0.3, 1.0)
        }
        peers[f"bayesianbandits {kind}"] = {
            f"β {beta}": functools.partial(bayesianbandits, kind, beta) for beta in (4, 40)
        }
    for grid in peers.values() if "rule" in group else ():
        grid |= {
            f"{n}, proposed": functools.partial(crediting_proposals, p) for n, p in grid.items()
        }
    return found | peers
