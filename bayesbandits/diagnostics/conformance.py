"""`bb.check`: hold an inference method to the contract that policies rely on."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from bayesbandits._backend import as_key, float64, seed_words, to_numpy
from bayesbandits.data.rows import Data, Rows
from bayesbandits.data.space import Space
from bayesbandits.diagnostics.sbc.ranks import weighted_draws
from bayesbandits.envs.synthetic_problem import synthetic
from bayesbandits.inference.base import Belief
from bayesbandits.inference.batch import batch_belief
from bayesbandits.inference.choice import as_method
from bayesbandits.models.adapter import adapt
from bayesbandits.models.builtin import linear, logistic
from bayesbandits.models.target import Target
from bayesbandits.policies.compts import CompTS
from bayesbandits.simulation.simulate import simulate

ROWS = 120
TRUTH = np.array([0.4, -0.6])
# Wide enough for the Monte Carlo error of 64 independent draws.
MOST_SHIFT, SPREADS = 0.5, (0.7, 1.4)


def _unknown_noise(x: Array, y: Any = None) -> None:
    slope = numpyro.sample("slope", dist.Normal(0.0, 2.0))
    noise = numpyro.sample("noise", dist.LogNormal(0.0, 0.5))
    numpyro.sample("y", dist.Normal(slope * x[:, 0], noise), obs=y)


MODELS: dict[str, Any] = {
    "linear": linear(prior_scale=2.0, noise_scale=1.5),
    "logistic": logistic(prior_scale=2.0),
    "custom": _unknown_noise,
}


@dataclass(frozen=True)
class Conformance:
    """What `bb.check` found. It is true if nothing failed.

    Attributes:
        passed: The (model, rule) of each check that passed.
        failures: What went wrong, by (model, rule).
        declined: The models that the method's own `check` refused, and that were not tried.
    """

    passed: tuple[tuple[str, str], ...]
    failures: dict[tuple[str, str], str]
    declined: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether something was checked and nothing failed."""
        return bool(self.passed) and not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{len(self.passed)} checks passed, {len(self.failures)} failed."]
        lines += [f"FAILED {rule} ({model}): {why}" for (model, rule), why in self.failures.items()]
        if self.declined:
            lines.append(f"Not checked, as the method declines them: {', '.join(self.declined)}.")
        return "\n".join(lines)


@float64
def check(method: Any) -> Conformance:
    """Try an inference method on a linear, a logistic and a custom model of two parameters.

    Their posteriors are nearly Gaussian and known by quadrature, so any sound method passes. This
    finds faults of programming; `bb.calibrate` measures how good a method is on a hard model.

    Args:
        method: A `bb.Inference`, or a function `method(log_density, start, key) -> draws`.

    Examples:
        >>> bb.check(bb.ClosedForm()).ok
        True
    """
    method = as_method(method, "method")
    rules: dict[tuple[str, str], Callable[[], None]] = {}
    declined = []
    for name, model in MODELS.items():
        target = adapt(model, Space.numbered(1))
        try:
            getattr(method, "check", lambda target: None)(target)
        except ValueError:
            declined.append(name)
            continue
        rules |= {(name, rule): test for rule, test in _Trial(method, target).rules().items()}
    if served := [name for name in MODELS if name not in declined]:
        rules[served[0], "runs in a policy"] = lambda: _run_policy(method, served[0])

    passed, failures, broken = [], {}, set()
    for (name, rule), test in rules.items():
        if name in broken:
            continue
        try:
            test()
            passed.append((name, rule))
        except _Breach as breach:
            failures[name, rule] = str(breach)
        except Exception as error:  # the user's code; later rules would only repeat it
            failures[name, rule] = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
            broken.add(name)
    return Conformance(tuple(passed), failures, tuple(declined))


class _Breach(Exception):
    """A rule was broken."""


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise _Breach(otherwise)


class _Trial:
    """One method on one model. All tables have one shape, so each function compiles once."""

    def __init__(self, method: Any, target: Target) -> None:
        self.method, self.target, self.key = method, target, as_key(seed_words(0))
        x = np.random.default_rng(0).normal(0.3, 1.0, (ROWS, 1))
        keys = jax.random.split(self.key, ROWS)
        y = jax.jit(jax.vmap(target.sample_y, (None, 0, None, 0)))(TRUTH, x, 0, keys)
        self.data = Data.of(Rows(x, np.asarray(y), np.zeros(ROWS, dtype=int), np.ones(ROWS)))
        self._refit = jax.jit(lambda data, belief: method.refit(target, data, belief, self.key))
        self._update = jax.jit(lambda belief, row: belief.update(target, row))

    def rules(self) -> dict[str, Callable[[], None]]:
        data, rows = self.data, self.data.rows
        weighted = replace(data, rows=rows._replace(weight=rows.weight * 5))
        # Other runs' rows lie on both sides of a run's own.
        inside = (np.arange(len(rows.y)) >= 40) & (np.arange(len(rows.y)) < 100)
        crowded = rows._replace(x=np.where(inside[:, None], rows.x, 9.0))
        window = replace(data, rows=crowded, start=np.int64(40), stop=np.int64(100))
        rules = {
            "keeps its shape": self._keeps_its_shape,
            "finds the posterior": lambda: self._matches(self.fitted, data),
            "gives the prior without rows": lambda: self._refits(replace(data, stop=data.start)),
            "weighs rows": lambda: self._refits(weighted),
            "reads only its own rows": lambda: self._refits(window),
            "uses the summary of old rows": self._uses_summary,
            "skips a row of weight 0": self._skips_empty_rows,
            "learns between refits": self._learns_between_refits,
        }
        if hasattr(self.method, "fit"):
            fit = jax.jit(functools.partial(batch_belief, self.method, self.target))
            rules["fits in batch"] = lambda: self._matches(fit(data, self.key), data)
        return rules

    @functools.cached_property
    def start(self) -> Belief:
        return to_numpy(jax.jit(lambda key: self.method.init(self.target, key))(self.key))

    @functools.cached_property
    def fitted(self) -> Belief:
        return to_numpy(self._refit(self.data, self.start))

    def _keeps_its_shape(self) -> None:
        if not isinstance(self.start, Belief):
            kind = type(self.start).__name__
            raise TypeError(f"init returned a {kind}, not a bb.inference.Belief.")
        updated = self._update(self.fitted, self._row(0, 1.0))
        for name, belief in (("refit", self.fitted), ("update", updated)):
            if _layout(belief) != _layout(self.start):
                raise TypeError(
                    f"{name} changed the belief's class, info keys, shapes or dtypes, from "
                    f"{_layout(self.start)} to {_layout(belief)}."
                )

    def _refits(self, data: Data) -> None:
        self._matches(self._refit(data, self.start), data)

    def _uses_summary(self) -> None:
        older = replace(self.data, stop=np.int64(ROWS - 20))
        summary = _summarise(self.target, _exact(self.target, older)[0], older)
        self._refits(replace(self.data, start=older.stop, summary=summary))

    def _skips_empty_rows(self) -> None:
        after = self._update(self.fitted, self._row(0, 0.0))
        same = jax.tree.map(lambda a, b: np.allclose(a, b, equal_nan=True), self.fitted, after)
        _require(jax.tree.all(same), "the belief changed.")

    def _learns_between_refits(self) -> None:
        older = replace(self.data, stop=np.int64(ROWS * 2 // 3))
        belief = before = to_numpy(self._refit(older, self.start))
        for i in range(older.stop, ROWS):
            belief = to_numpy(self._update(belief, self._row(i, 1.0)))
        _require(not np.array_equal(belief.center, before.center), "updates changed nothing.")
        self._matches(belief, self.data)

    def _row(self, i: int, weight: float) -> Rows:
        return Rows(*(column[i] for column in self.data.rows))._replace(weight=np.float64(weight))

    def _matches(self, belief: Belief, data: Data) -> None:
        mean, sd = to_numpy(_exact(self.target, data))
        found_mean, found_sd = to_numpy(_belief_moments(belief, self.key))
        shift, ratio = np.abs(found_mean - mean) / sd, found_sd / sd
        _require(np.isfinite(shift + ratio).all(), "its draws are not finite.")
        _require(shift.max() < MOST_SHIFT, f"a mean is {shift.max():.2f} sds from the true one.")
        within = (SPREADS[0] < ratio) & (ratio < SPREADS[1])
        _require(within.all(), f"an sd is {ratio[within.argmin()]:.2f} times the true one.")


def _run_policy(method: Any, name: str) -> None:
    role = "compliance" if name == "logistic" else "reward"
    models: dict[str, Any] = {"reward": MODELS["linear"], role: MODELS[name]}
    policy = CompTS(**models, inference={role: method}, override_value=0.0)
    result = simulate(synthetic(1, 3), policy, rounds=10, runs=2, progress=False)
    _require(np.isfinite(result.data["regret"]).all(), "the regret is not finite.")


def _layout(belief: Belief) -> tuple[Any, list[str]]:
    leaves, structure = jax.tree.flatten(belief)
    return structure, [f"{leaf.dtype}{list(leaf.shape)}" for leaf in leaves]


def _moments(z: Array, weights: Array) -> tuple[Array, Array]:
    mean = weights @ z
    return mean, jnp.sqrt(weights @ (z - mean) ** 2)


@jax.jit
def _exact(target: Target, data: Data) -> tuple[Array, Array]:
    """The posterior's means and sds, on a grid that closes in on it."""
    steps = np.linspace(-5, 5, 41)
    grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)

    def zoom(_: Array, moments: tuple[Array, Array]) -> tuple[Array, Array]:
        z = moments[0] + moments[1] * grid
        weights = jax.nn.softmax(jax.vmap(target.log_posterior, (0, None))(z, data))
        mean, sd = _moments(z, weights)
        return mean, jnp.maximum(sd, moments[1] / 4)

    return jax.lax.fori_loop(0, 5, zoom, (jnp.zeros(2), jnp.ones(2)))


_belief_moments = jax.jit(lambda belief, key: _moments(*weighted_draws(belief, key)))
_summarise = jax.jit(lambda target, z, data: target.summarise(z, data))
