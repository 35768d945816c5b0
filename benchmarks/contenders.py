"""Each library behind one small interface, used as its documentation advises."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# From the candidates (K, d): the action, and a function that takes the taken action and reward.
Decide = Callable[[np.ndarray], tuple[int, Callable[[int, float], Any]]]


def peers_models() -> Any:
    """CompTS as `bayesianbandits_live` runs it: two models, given the true priors and noise."""
    import bayesbandits as bb

    return bb.CompTS(
        reward=bb.models.linear(1.0, 0.5, intercept=False),
        compliance=bb.models.logistic(1.0, intercept=False),
        override_value=0,
        credit="taken",
    )


def bayesbandits_live(seed: int, policy: Any = None) -> Decide:
    """By default CompTS as it comes, which also learns noise, scales and the override value."""
    import bayesbandits as bb

    agent = bb.Agent(policy or bb.CompTS(), seed=seed)

    def decide(x: np.ndarray) -> Any:
        decision = agent.decide(candidates=x)
        return decision.action, lambda a, y: agent.observe(decision, taken=a, reward=y)

    return decide


def bayesianbandits_live(seed: int) -> Decide:
    """The paper's CompTS from two estimators, given the true priors and noise."""
    from bayesianbandits import BayesianGLM, NormalRegressor

    rng = np.random.default_rng(seed)
    reward = NormalRegressor(alpha=1.0, beta=4.0, random_state=rng)
    compliance = BayesianGLM(alpha=1.0, link="logit", random_state=rng)

    def decide(x: np.ndarray) -> Any:
        action = int(np.argmax(reward.sample(x)[0] * compliance.sample(x)[0]))

        def observe(taken: int, y: float) -> None:
            reward.partial_fit(x[taken : taken + 1], np.array([y]))
            compliance.partial_fit(x[action : action + 1], np.array([float(taken == action)]))

        return action, observe

    return decide


def vowpal_wabbit_live(seed: int) -> Decide:
    """SquareCB on the proposed action's reward. The candidates' text is formatted only once."""
    import vowpalwabbit

    rng = np.random.default_rng(seed)
    workspace = vowpalwabbit.Workspace(f"--cb_explore_adf --squarecb --quiet --random_seed {seed}")
    lines: list[str] = []

    def decide(x: np.ndarray) -> Any:
        if not lines:
            lines.extend("|a " + " ".join(f"{j}:{v:.5f}" for j, v in enumerate(row)) for row in x)
        chances = workspace.predict(lines)
        edges = np.cumsum(chances)
        action = int(np.searchsorted(edges, rng.random() * edges[-1]))

        def observe(taken: int, y: float) -> None:
            labelled = lines.copy()
            labelled[action] = f"0:{-y}:{chances[action]} {lines[action]}"
            workspace.learn(labelled)

        return action, observe

    return decide


LIVE = {
    "bayesbandits": bayesbandits_live,
    "bayesbandits, the peer's models": lambda seed: bayesbandits_live(seed, peers_models()),
    "bayesianbandits": bayesianbandits_live,
    "Vowpal Wabbit": vowpal_wabbit_live,
}


class Batch(NamedTuple):
    """Linear Thompson sampling over named actions: learn a log, then decide for many contexts."""

    fit: Callable[[np.ndarray, np.ndarray, np.ndarray], Any]
    decide: Callable[[np.ndarray], Any]


def bayesbandits_batch(actions: int, policy: str | None = None) -> Batch:
    """`policy` with its defaults; or LinTS with the peers' model, a given prior and noise."""
    import pandas as pd

    import bayesbandits as bb

    like_peers = bb.LinTS(reward=bb.models.linear(1.0, 0.5, intercept=False))
    agent = bb.Agent(
        getattr(bb, policy)() if policy else like_peers, actions=range(actions), seed=0
    )
    names: list[str] = []

    def fit(x: np.ndarray, action: np.ndarray, y: np.ndarray) -> None:
        names[:] = [f"x{j}" for j in range(x.shape[1])]
        log = pd.DataFrame(x, columns=names, copy=False).assign(a=action, y=y)
        agent.fit(log, context=names, proposed="a", taken="a", reward="y")

    def decide(x: np.ndarray) -> np.ndarray:
        return agent.decide_batch(pd.DataFrame(x, columns=names, copy=False)).actions

    return Batch(fit, decide)


def bayesianbandits_batch(actions: int) -> Batch:
    """One `NormalRegressor` for each arm."""
    from bayesianbandits import Arm, ContextualAgent, NormalRegressor, ThompsonSampling

    arms = [Arm(k, learner=NormalRegressor(alpha=1.0, beta=4.0)) for k in range(actions)]
    agent = ContextualAgent(arms, ThompsonSampling(), random_seed=0)

    def fit(x: np.ndarray, action: np.ndarray, y: np.ndarray) -> None:
        for k in range(actions):
            rows = np.flatnonzero(action == k)
            agent.select_for_update(k).update(x[rows], y[rows])

    return Batch(fit, agent.pull)


def mabwiser_batch(actions: int) -> Batch:
    """Its LinTS."""
    from mabwiser.mab import MAB, LearningPolicy

    bandit = MAB(list(range(actions)), LearningPolicy.LinTS(alpha=0.5), seed=0)
    return Batch(lambda x, action, y: bandit.fit(action, y, x), bandit.predict)


BATCH: dict[str, Callable[[int], Batch]] = {
    "bayesbandits, the peers' model": bayesbandits_batch,
    "bayesbandits LinTS": lambda actions: bayesbandits_batch(actions, "LinTS"),
    "bayesbandits CompTS": lambda actions: bayesbandits_batch(actions, "CompTS"),
    "bayesianbandits": bayesianbandits_batch,
    "MABWiser": mabwiser_batch,
}
