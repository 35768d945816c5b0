"""Run each model of the corpus, unchanged, in `bb.fit` and inside a policy.

Its mean response at 8 of 80 rows is compared with that from NumPyro's own NUTS. Then it drives
Thompson sampling among 5 candidates for 120 rounds; the regret of the last 60 is given as a share
of uniform play's.

    python -m benchmarks.corpus [NAME ...]
"""

import warnings
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

import bayesbandits as bb
from benchmarks.corpus import CORPUS, Entry
from benchmarks.resumable import markdown, parser_for, step

ROWS, PREDICTED, DRAWS = 80, 8, 6000
ROUNDS, CANDIDATES = 120, 5


def rows(entry: Entry, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A table and its outcomes."""
    table, _, y = entry.world(np.random.default_rng(seed), ROWS)
    return pd.DataFrame(table), y


def by_numpyro(entry: Entry, seed: int) -> np.ndarray:
    """Draws (DRAWS, PREDICTED) of the mean response, with none of this package's code."""
    with jax.enable_x64(True):
        arguments = entry.arguments(*rows(entry, seed))
        nuts = NUTS(entry.model, target_accept_prob=0.9)
        mcmc = MCMC(nuts, num_warmup=500, num_samples=DRAWS, progress_bar=False)
        mcmc.run(jax.random.key(seed), **arguments)

        def mean(draw: dict[str, Any]) -> Any:
            model = handlers.substitute(handlers.seed(entry.model, 0), draw)
            return entry.mean(handlers.trace(model).get_trace(**arguments)).ravel()[:PREDICTED]

        return np.asarray(jax.jit(jax.vmap(mean))(mcmc.get_samples()))


def by_fit(entry: Entry, seed: int, inference: Any = None) -> Any:
    """The same from `bb.fit`, or the words of its refusal."""
    table, y = rows(entry, seed)
    try:
        posterior = bb.fit(entry.model, table, y, inference, seed)
    except bb.ModelError as refusal:
        return str(refusal)
    return posterior.mean_draws(table[:PREDICTED], DRAWS)


def errors(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """The largest gap between means, in sds, and the largest relative error of an sd."""
    shift = np.abs(ours.mean(0) - theirs.mean(0)) / theirs.std(0)
    return shift.max(), np.abs(ours.std(0) / theirs.std(0) - 1).max()


def regret_share(entry: Entry, seed: int, inference: Any = None) -> float:
    """The regret of the second half of a live run, over that of uniform play."""
    rng, (sample, _) = np.random.default_rng([seed, 1]), rows(entry, seed)
    text = {name: list(c.unique()) for name, c in sample.items() if c.dtype.kind not in "fiub"}
    policy = bb.LinTS(reward=entry.model, inference=inference)
    agent, regrets = bb.Agent(policy, categorical=text, seed=seed), []
    for _ in range(ROUNDS):
        table, mean, y = entry.world(rng, CANDIDATES)
        decision = agent.decide(candidates=pd.DataFrame(table))
        agent.observe(decision, taken=decision.action, reward=float(y[decision.action]))
        regrets.append([mean.max() - mean[decision.action], mean.max() - mean.mean()])
    own, uniform = np.sum(regrets[ROUNDS // 2 :], axis=0)
    return own / uniform


def main() -> None:
    parser = parser_for(__doc__, "corpus")
    parser.add_argument("names", nargs="*", default=list(CORPUS))
    parser.add_argument("--seed", type=int, default=1)
    options, lines = parser.parse_args(), []
    warnings.filterwarnings("ignore", "numpyro.param")
    for name in options.names:
        entry, folder = CORPUS[name], options.out / str(options.seed) / name
        ours, seconds = step(folder / "fit", by_fit, entry, options.seed)
        if isinstance(ours, str):
            lines.append([f"`{name}`", f"Refused: {ours.partition('. ')[0]}", "", "", "", ""])
        else:
            theirs, their_seconds = step(folder / "nuts", by_numpyro, entry, options.seed)
            share, _ = step(folder / "policy", regret_share, entry, options.seed)
            shift, ratio = errors(ours, theirs)
            times = f"{seconds:.0f}", f"{their_seconds:.0f}"
            lines.append([f"`{name}`", f"{shift:.2f}", f"{ratio:.0%}", f"{share:.2f}", *times])
        print(*lines[-1], flush=True)
        jax.clear_caches()
    header = ["Model", "Mean, in sds", "Sd", "Regret share", "CPU s", "NumPyro's CPU s"]
    print(markdown(header, lines))


if __name__ == "__main__":
    main()
