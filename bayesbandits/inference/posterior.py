"""A posterior as users see it: draws in their units, quantiles, and an ArviZ tree."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import float64, seed_words, to_numpy
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference import predictive
from bayesbandits.inference.base import Belief, Inference
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.models.target import Target

if TYPE_CHECKING:
    import xarray

MOST_POINTWISE = 20_000_000  # draws × rows in an ArviZ tree


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """One model's posterior, from `bb.fit` or `agent.posterior`.

    Attributes:
        target: The model as pure functions of unconstrained coordinates z.
        belief: The approximation in those coordinates.
        rows: The weighted rows behind it, oldest first.
        summary: What is left of rows past the history's bound, if there were any.
        method: The inference method that computed it.
        inputs: The names of all columns of x, by which a DataFrame is matched, if known.
        actions: The labels of a joint model's actions, if known.
    """

    target: Target
    belief: Belief
    rows: Rows
    summary: Summary | None
    method: Inference
    inputs: tuple[str, ...] | None = None
    actions: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "belief", self.belief.in_use())

    def __repr__(self) -> str:
        method = type(self.method).__name__
        size = f"{self.target.size} parameters, {len(self.rows.y)} rows"
        return f"Posterior({method}, {size})\n{self.explanation}".strip()

    @property
    def explanation(self) -> str:
        """What `bb.Auto` chose and why; empty for a method with no `explain(info)`."""
        return self.method.explain(self.info) if hasattr(self.method, "explain") else ""

    @property
    def data(self) -> Data:
        """The rows and summary in the form that inference methods take."""
        return Data.of(self.rows, self.summary)

    @property
    def info(self) -> dict[str, Any]:
        """What the method reported at its last refit."""
        return to_numpy(self.belief.info)

    @float64
    def unconstrained(self, count: int = 1000, seed: int = 0) -> np.ndarray:
        """Draws (count, size) of z. Particles are resampled systematically, then shuffled."""
        count = _checks.count("count", count)
        rng = np.random.default_rng(_checks.count("seed", seed, least=0))
        if isinstance(self.belief, Particles):
            order = rng.permutation(len(self.belief.weights))
            edges = np.cumsum(np.asarray(self.belief.weights)[order])[:-1]
            chosen = order[np.searchsorted(edges, (np.arange(count) + rng.random()) / count)]
            return np.asarray(self.belief.z)[rng.permutation(chosen)]
        return np.array(_draw(self.belief, rng.standard_normal((count, self.belief.noise_size))))

    @float64
    def draws(self, count: int = 1000, seed: int = 0) -> dict[str, np.ndarray]:
        """`count` draws of each latent and deterministic site, in the user's units."""
        return jax.tree.map(np.array, _sites(self.target, self.unconstrained(count, seed)))

    @float64
    def mean_draws(self, x: Any, count: int = 1000, seed: int = 0, *, action: Any = None) -> Any:
        """Draws (count, n) of the mean response at rows x (n, d)."""
        z = self.unconstrained(count, seed)
        return np.array(_means(self.target, z, *self._query(x, action)))

    @float64
    def quantile(self, x: Any, q: Any, *, action: Any = None) -> np.ndarray:
        """Quantiles (*q.shape, n) of the mean response at rows x (n, d).

        They are exact for a built-in model under a closed form or a Gaussian, and otherwise
        come from 4,000 draws.
        """
        levels = np.reshape([_checks.fraction("q", level) for level in np.ravel(q)], np.shape(q))
        if not predictive.has_marginals(self.target, self.belief):
            return np.quantile(self.mean_draws(x, 4000, action=action), levels, axis=0)
        from scipy import special

        target: Any = self.target
        location, scale, dof = to_numpy(_marginal(target, self.belief, self._query(x, action)[0]))
        scores = special.ndtri(levels) if dof is None else special.stdtrit(dof, levels)
        return np.array(target.family.inverse_link(location + np.multiply.outer(scores, scale)))

    @float64
    def to_arviz(
        self, count: int | None = None, seed: int = 0, *, pointwise: bool = True
    ) -> "xarray.DataTree":
        """An ArviZ tree of the posterior.

        Args:
            count: The number of draws. None: whole NUTS chains, or else 2,000 in one chain.
            seed: The seed of the draws.
            pointwise: Add the log likelihood, predictions and observed y of each row; of the
                latest rows only, if draws × rows would pass 20 million.
        """
        import arviz_base

        chains = getattr(self.belief, "chains", 1) if count is None else 1
        belief: Any = self.belief
        z = belief.z if chains > 1 else self.unconstrained(count or 2000, seed)
        groups: dict[str, Any] = {"posterior": _sites(self.target, z)}
        kept = min(len(self.rows.y), MOST_POINTWISE // len(z)) if pointwise else 0
        if kept:
            rows = Rows(*(column[-kept:] for column in self.rows))
            fit, simulated = _pointwise(self.target, z, rows, seed_words(seed))
            groups |= {"log_likelihood": {"y": fit}, "posterior_predictive": {"y": simulated}}
        groups = jax.tree.map(
            lambda a: np.array(a).reshape(chains, len(z) // chains, *a.shape[1:]), groups
        )
        if kept:
            groups["observed_data"] = {"y": rows.y}
        if chains > 1:
            shape = (chains, len(z) // chains)
            groups["sample_stats"] = {k: v for k, v in self.info.items() if v.shape == shape}
        dims, coords = self._labels(groups["posterior"])
        groups["posterior"] = {k.replace("/", "."): v for k, v in groups["posterior"].items()}
        return arviz_base.from_dict(groups, dims=dims | {"y": ["row"]}, coords=coords)

    def _labels(self, sites: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Name the axes whose length can only be that of the features or of the actions."""
        coords: dict[str, Any] = {"feature": list(self.target.columns)}
        if self.actions is not None:
            coords["action"] = list(self.actions)
        dims = {}
        for name, values in sites.items():
            axes = [[k for k, v in coords.items() if len(v) == n] for n in values.shape[2:]]
            named = [found[0] for found in axes if len(found) == 1]
            if axes and len(set(named)) == len(axes) and not coords.keys() & sites.keys():
                dims[name.replace("/", ".")] = named
        return dims, coords

    def _query(self, x: Any, action: Any) -> tuple[np.ndarray, np.ndarray]:
        if self.inputs is not None and hasattr(x, "columns"):
            by_name = {str(name): name for name in x.columns}
            if absent := [name for name in self.inputs if name not in by_name]:
                raise ValueError(f"x lacks the columns {absent}, which the model was fitted on.")
            x = x[[by_name[name] for name in self.inputs]]
        x = _checks.numbers_array("x", x, 2)
        if x.shape[1] != (width := self.rows.x.shape[1]):
            raise ValueError(f"x has {x.shape[1]} columns, and the model was fitted on {width}.")
        if not self.target.is_joint:
            return x, np.zeros(len(x), dtype=int)
        codes = {label: code for code, label in enumerate(self.actions or ())}
        labels = np.broadcast_to(np.asarray(action, dtype=object), len(x))
        if unknown := [label for label in labels if label not in codes]:
            raise ValueError(f"action is {unknown[0]!r}. A joint model needs one of {list(codes)}.")
        return x, np.array([codes[label] for label in labels], dtype=int)


@dataclass(frozen=True, eq=False)
class ActionPosteriors(Mapping[Any, Posterior]):
    """The independent posteriors of named actions, by action. Draws gain an axis over them."""

    blocks: dict[Any, Posterior] = field(default_factory=dict)

    def __getitem__(self, action: Any) -> Posterior:
        return self.blocks[action]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.blocks)

    def __len__(self) -> int:
        return len(self.blocks)

    def draws(self, count: int = 1000, seed: int = 0) -> dict[str, np.ndarray]:
        """Draws (count, K, ...) of each site."""
        each = [one.draws(count, seed * len(self) + k) for k, one in enumerate(self.values())]
        return jax.tree.map(lambda *parts: np.stack(parts, axis=1), *each)

    def quantile(self, x: Any, q: Any) -> np.ndarray:
        """Quantiles (*q.shape, n, K) of each action's mean response at rows x (n, d)."""
        return np.stack([one.quantile(x, q) for one in self.values()], axis=-1)

    def to_arviz(self, count: int = 2000, seed: int = 0) -> "xarray.DataTree":
        """A tree with an "action" axis. For pointwise groups, use one action's own tree."""
        import xarray

        each = [
            one.to_arviz(count, seed * len(self) + k, pointwise=False)["posterior"].to_dataset()
            for k, one in enumerate(self.values())
        ]
        joined = xarray.concat(each, "action").assign_coords(action=list(self))
        return xarray.DataTree.from_dict({"posterior": joined.transpose("chain", "draw", ...)})


_draw = jax.jit(jax.vmap(lambda belief, noise: belief.draw(noise), (None, 0)))
_sites = jax.jit(jax.vmap(lambda target, z: target.sites(z), (None, 0)))
_means = jax.jit(jax.vmap(predictive.means, (None, 0, None, None)))
_marginal = jax.jit(predictive.marginal)
_pointwise = jax.jit(lambda *arguments: predictive.pointwise(*arguments)[:2])
