"""Successes that are not always seen: late ones, ones in a slate's lower slots, and lost ones.

python benchmarks/delays.py slates|regret|slow|reporting [seeds] [first seed]
"""

import sys

import numpy as np
import pandas as pd

import bayesbandits as bb

SEEN = np.array([1.0, 0.5, 0.25])
CLICKS = np.array([0.5, 0.4, 0.3, 0.2, 0.1, 0.1])


def slate_run(seed: int, policy: bb.CompTS, form: str, batches: int = 60) -> bool:
    """Whether the commonest of the last 300 slates is the best three in their order."""
    rng = np.random.default_rng(seed)
    rates, labels = rng.permutation(CLICKS), [f"item {i}" for i in range(len(CLICKS))]
    items = {
        "named": None,
        "ids": pd.DataFrame({"item": labels}, index=labels),
        "numbers": pd.DataFrame(np.eye(len(labels)), index=labels),
    }[form]
    agent, shown = bb.Agent(policy, labels if items is None else None, seed=seed), []
    for _ in range(batches):
        users = 100 if items is None else np.empty((100, 0))
        slots = [one for slate in agent.decide_top(3, users, candidates=items) for one in slate]
        taken = [one.action for one in slots]
        chosen = np.array(list(map(labels.index, taken))).reshape(-1, 3)
        clicks = rng.random(chosen.shape) < rates[chosen] * SEEN
        agent.observe_batch(slots, taken=taken, reward=1.0 * clicks.ravel())
        shown.append(chosen)
    orders, counts = np.unique(np.vstack(shown[-3:]), axis=0, return_counts=True)
    return (orders[counts.argmax()] == np.argsort(-rates)[:3]).all()


def slates(seeds: range, *forms: str) -> None:
    """Six items, of which slots seen 100%, 50% and 25% of the time show three, 6,000 times."""
    for form in forms or ("named", "ids", "numbers", "plain"):
        policy = bb.CompTS().plain() if form == "plain" else bb.CompTS()
        right = sum(slate_run(seed, policy, form.replace("plain", "named")) for seed in seeds)
        print(f"{form}: the right order in {right} of {len(seeds)} runs", flush=True)


def shop(
    seed: int, policy: bb.CompTS, rates: np.ndarray, delays: np.ndarray, daily: int, days: int = 21
) -> np.ndarray:
    """The actions (days, daily) of an agent with a window of 7 days, which acts 4 times a day."""
    rng, now, size = np.random.default_rng(seed), [0.0], daily // 4
    settings = {"reward_window": 7, "default_reward": 0, "assume_complied": True}
    agent = bb.Agent(policy, range(len(rates)), seed=seed, clock=lambda: now[0], **settings)
    chosen, ids, due = [], np.empty(0, object), np.empty(0)
    for now[0] in np.arange(4 * days) / 4:
        has_come = due <= now[0]
        agent.observe_batch(ids[has_come], reward=np.ones(has_come.sum()), time=due[has_come])
        batch = agent.decide_batch(size)
        chosen.append(actions := np.array(batch.actions, int))
        buys, mean = rng.random(size) < rates[actions], delays[actions]
        wait = -mean * np.log1p(rng.random(size) * np.expm1(-7 / mean))
        ids = np.append(ids[~has_come], np.array(batch.ids, object)[buys])
        due = np.append(due[~has_come], now[0] + wait[buys])
    return np.reshape(chosen, (days, daily))


class Waiting(bb.CompTS):
    """The same models, which an agent takes for a user's own, and so lends nothing."""

    is_auto = False


def regret(seeds: range) -> None:
    """Ten actions near 3%, 2,000 decisions a day for 21 days, and delays of mean 2 days."""
    lost = []
    for seed in seeds:
        rates = 0.03 * np.exp(0.3 * np.random.default_rng([seed, 1]).normal(size=10))
        runs = (shop(seed, p, rates, np.full(10, 2.0), 2000) for p in (bb.CompTS(), Waiting()))
        lost.append([np.sum(rates.max() - rates[chosen]) for chosen in runs])
    mean, error = np.mean(lost, axis=0), np.std(lost, axis=0, ddof=1) / len(seeds) ** 0.5
    print(f"conversions lost: {mean[0]:.0f} ± {error[0]:.0f}; waiting: {mean[1]:.0f} ± ", end="")
    print(f"{error[1]:.0f}; ratio {mean[0] / mean[1]:.2f}")


def slow(seeds: range) -> None:
    """4% after a mean of 3 days, against 3% after 1; 1,000 decisions a day for 21 days."""
    rates, delays = np.array([0.03, 0.04]), np.array([1.0, 3.0])
    shares = np.array([shop(seed, bb.CompTS(), rates, delays, 1000).mean(1) for seed in seeds])
    print(f"settled on the better in {np.sum(shares[:, -1] > 0.5)} of {len(seeds)} runs")
    print("its share by day:", shares.mean(axis=0).round(2))


def reporting(seeds: range) -> None:
    """An action pays 1 half the time, and 90% of its 1s are lost; logs of 2,000 decisions."""
    found = []
    for seed in seeds:
        paid, is_lost = np.random.default_rng(seed).random((2, 2000)) < [[0.5], [0.9]]
        log = pd.DataFrame({"proposed": 0, "reward": np.where(paid & is_lost, np.nan, paid)})
        agent = bb.Agent(bb.CompTS(reporting={0: 1, 1: 0.1}), [0, 1], assume_complied=True)
        found.append(agent.fit(log).predict().loc[0, ["value", "value_low", "value_high"]])
    value, low, high = np.transpose(found)
    print(
        f"value {value.mean():.3f}; 90% intervals cover {np.mean((low < 0.5) & (high > 0.5)):.1%}"
    )


if __name__ == "__main__":
    name, count, first, *rest = sys.argv[1:] + ["slates", "100", "0"][len(sys.argv) - 1 :]
    globals()[name](range(int(first), int(first) + int(count)), *rest)
