"""Simulated logs whose right answers are known, for benchmarks/answers.py and for the tests."""

import numpy as np
import pandas as pd
from scipy.special import expit

BASKET = 0.02 * np.exp(1.5**2 / 2)


def baskets(seed: int, n: int = 4000) -> pd.DataFrame:
    """An A/A test in which 2% buy, with lognormal baskets of σ = 1.5. Each arm is worth BASKET."""
    rng = np.random.default_rng(seed)
    reward = (rng.random(n) < 0.02) * rng.lognormal(0, 1.5, n)
    return pd.DataFrame(
        {"proposed": rng.choice(["a", "b"], n), "reward": reward, "propensity": 0.5}
    )


def regulars(seed: int, users: int = 300) -> pd.DataFrame:
    """Users who come 10 times on average, each with a taste. "a" is worth 1, and "b" 1.2."""
    rng = np.random.default_rng(seed)
    user = rng.permutation(np.repeat(np.arange(users), rng.geometric(0.1, users)))
    is_b, (level, taste) = rng.random(len(user)) < 0.5, rng.normal(size=(2, users))
    reward = 1 + level[user] + is_b * (0.2 + taste[user] / 2) + rng.normal(size=len(user))
    columns = {"user": user, "proposed": np.where(is_b, "b", "a"), "reward": reward}
    return pd.DataFrame(columns | {"propensity": 0.5})


def a_a_test(seed: int, floor: float | None, batches: int = 100, size: int = 40) -> pd.DataFrame:
    """Two arms that both pay on 20% of rounds, split evenly or, with a `floor`, by a learner.

    The learner is Thompson sampling, updated after each batch.
    """
    from scipy.special import ndtr

    rng, counts, parts = np.random.default_rng(seed), np.ones((2, 2)), []
    for _ in range(batches):
        rate, share = counts[:, 1] / counts.sum(axis=1), 0.5
        if floor is not None:
            sd = np.sqrt(np.sum(rate * (1 - rate) / (counts.sum(axis=1) + 1)))
            share = floor + (1 - 2 * floor) * ndtr((rate[1] - rate[0]) / sd)
        arm, reward = ((rng.random(size) < chance).astype(int) for chance in (share, 0.2))
        np.add.at(counts, (arm, reward), 1)
        parts.append(np.column_stack([arm, reward, np.where(arm, share, 1 - share)]))
    log = pd.DataFrame(np.vstack(parts), columns=["proposed", "reward", "propensity"])
    return log.astype({"proposed": int})


def trial(
    seed: int, n: int = 3000, compliers: float = 0.6, always: float = 0.15
) -> tuple[pd.DataFrame, float]:
    """A trial of "new" against "old", and the true effect of taking "new" on the compliers.

    A hidden frailty lowers the reward and keeps people from "new", and those who always take it
    gain the most. Rewards go missing by age and by what was taken.
    """
    from scipy.special import ndtri

    rng = np.random.default_rng(seed)
    age, rank = rng.normal(size=n), rng.random(n)
    is_always, is_complier = rank < always, (always <= rank) & (rank < always + compliers)
    chance = 0.3 + 0.4 * expit(age)
    proposed = rng.random(n) < chance
    taken = is_always | (is_complier & proposed)
    reward = age - ndtri(rank) + taken * (0.5 + is_always + 0.3 * age) + rng.normal(size=n)
    reward[rng.random(n) > expit(1.5 + 0.5 * age - 0.7 * taken)] = np.nan
    labels = {"proposed": np.where(proposed, "new", "old"), "taken": np.where(taken, "new", "old")}
    columns = {"reward": reward, "propensity": np.where(proposed, chance, 1 - chance)}
    return pd.DataFrame({"age": age, **labels, **columns}), 0.5


def shop(seed: int, n: int = 6000) -> tuple[pd.DataFrame, pd.Series]:
    """A shop's messages, and what the override of each cost (NaN where there was none).

    "outage" blocks any message at random. "cap" turns pushes into emails, mostly for active
    customers, whose rewards bend upwards. "age" turns every text to the under-30s into an email.
    """
    rng = np.random.default_rng(seed)
    age, activity, is_pro = rng.uniform(18, 70, n), rng.normal(size=n), rng.random(n) < 0.3
    base = 1 + 0.5 * is_pro + 0.3 * activity
    pay = np.column_stack([base, base + np.exp(activity / 2), base + (60 - age) / 50, 0 * base])
    proposed = rng.integers(3, size=n)
    rules = {
        "age": (proposed == 2) & (age < 30),
        "cap": (proposed == 1) & (rng.random(n) < expit(activity - 1)),
        "outage": rng.random(n) < 0.05,
    }
    taken = np.select(list(rules.values()), [0, 0, 3], proposed)
    worth = pay[np.arange(n), taken]
    reward = worth + (taken < 3) * rng.normal(size=n)
    reward[rng.random(n) > expit(1.5 + 0.5 * activity - 0.5 * (taken != proposed))] = np.nan
    names = np.array(["email", "push", "sms", "<blocked>"], dtype=object)
    log = pd.DataFrame(
        {
            "age": age,
            "activity": activity,
            "plan": np.where(is_pro, "pro", "free"),
            "proposed": names[proposed],
            "taken": names[taken],
            "reason": np.select(list(rules.values()), list(rules), None),
            "reward": reward,
            "propensity": 1 / 3,
        }
    )
    return log, pd.Series(pay[np.arange(n), proposed] - worth).where(taken != proposed)
