"""A posterior as users see it: draws in their units, quantiles, and an ArviZ tree."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import float64, to_numpy
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference import export, predictive
from bayesbandits.inference.base import Belief, Inference
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.reading import encode
from bayesbandits.models.target import Target

if TYPE_CHECKING:
    import pandas as pd
    import xarray


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """One model's posterior, from `bb.fit` or `agent.posterior`.

    Attributes:
        target: The model as pure functions of unconstrained coordinates z.
        belief: The approximation in those coordinates.
        rows: The weighted rows behind it, oldest first.
        folded: What is left of rows past the history's bound, if there were any.
        method: The inference method that computed it.
        inputs: The names of all columns of x, by which a DataFrame is matched, if known.
        actions: The labels of a joint model's actions, if known.
        encoder: How `bb.fit` read its table, and so reads any other.
        note: What the model itself chose.
        slack: How far, as a root mean square, a part of its mean that it takes as given may be off.

    Examples:
        >>> model = bb.models.linear(prior_scale=1.0, noise_scale=1.0, intercept=False)
        >>> post = bb.fit(model, [[1.0], [1.0], [1.0]], [1.0, 2.0, 3.0])
        >>> post.draws(500)["weights"].shape
        (500, 1)
        >>> post.quantile([[1.0]], [0.05, 0.95]).round(1).ravel()
        array([0.7, 2.3])
    """

    target: Target
    belief: Belief
    rows: Rows
    folded: Summary | None
    method: Inference
    inputs: tuple[str, ...] | None = None
    actions: tuple[Any, ...] | None = None
    encoder: Encoder | None = None
    note: str = ""
    slack: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "belief", self.belief.in_use())

    def __repr__(self) -> str:
        method = type(self.method).__name__
        size = f"{self.target.size} parameters, {len(self.rows.y)} rows"
        return f"Posterior({method}, {size})\n{self.explanation}".strip()

    @property
    def explanation(self) -> str:
        """What `bb.models.auto()` or `bb.Auto` chose and why; empty if nothing was chosen."""
        return self.method.explain(self.info) if hasattr(self.method, "explain") else self.note

    @property
    def data(self) -> Data:
        """The rows and summary in the form that inference methods take."""
        return Data.of(self.rows, self.folded)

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
    def draws(
        self, count: int = 1000, seed: int = 0, *, pointwise: bool = True
    ) -> dict[str, np.ndarray]:
        """`count` draws of each latent and deterministic site, in the user's units.

        Args:
            count: The number of draws.
            seed: Their seed.
            pointwise: Include the deterministic sites that have a value for each row, as
                (count, rows, ...); of the latest rows only, if count × rows would pass 20 million.
        """
        z = self.unconstrained(count, seed)
        return export.sites(self.target, z, export.latest(self.rows, len(z)) if pointwise else None)

    def summary(self, interval: float = 0.9, seed: int = 0) -> "pd.DataFrame":
        """The mean, sd and central `interval` (low, high) of each parameter, from 4,000 draws.

        Examples:
            >>> post = bb.fit(bb.models.linear(), {"dose": [1, 2, 3, 4]}, [2.1, 3.9, 6.2, 7.8])
            >>> round(post.summary().loc["dose", "mean"])
            2
        """
        interval = _checks.fraction("interval", interval)
        return export.summary(self.draws(4000, seed, pointwise=False), self._axes, interval)

    @float64
    def mean_draws(self, x: Any, count: int = 1000, seed: int = 0, *, action: Any = None) -> Any:
        """Draws (count, n) of the mean response at rows x (n, d)."""
        self.target.require_mean()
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
        """An ArviZ tree of the posterior, with the prior and its density for comparison.

        Args:
            count: The number of draws. None: whole NUTS chains, or else 2,000 in one chain.
            seed: The seed of the draws.
            pointwise: Add each row's log likelihood, predictions, deterministic sites and observed
                y; of the latest rows only, if draws × rows would pass 20 million.
        """
        chains = getattr(self.belief, "chains", 1) if count is None else 1
        belief: Any = self.belief
        z = belief.z if chains > 1 else self.unconstrained(count or 2000, seed)
        rows = export.latest(self.rows, len(z)) if pointwise else None
        return export.tree(self.target, z, chains, rows, self.info, self._axes, seed)

    @property
    def _axes(self) -> dict[str, list[Any]]:
        """The labels that an axis of a site may run over."""
        axes: export.Axes = {"feature": list(self.target.columns)}
        for column in self.encoder.inputs if self.encoder else ():
            if column.levels and column.name in self.target.columns:
                axes[column.name] = ["<missing>" if v is None else v for v in column.levels]
        return axes | ({} if self.actions is None else {"action": list(self.actions)})

    def _query(self, x: Any, action: Any) -> tuple[np.ndarray, np.ndarray]:
        if self.encoder is not None:
            x = encode(x, self.encoder)
        elif self.inputs is not None and hasattr(x, "columns"):
            by_name = {str(name): name for name in x.columns}
            if absent := [name for name in self.inputs if name not in by_name]:
                raise ValueError(f"x lacks the columns {absent}, which the model was fitted on.")
            x = x[[by_name[name] for name in self.inputs]]
        x = _checks.numbers_array("x", x, 2)
        if x.shape[1] != (width := self.rows.x.shape[1]):
            raise ValueError(f"x has {x.shape[1]} columns, and the model was fitted on {width}.")
        self.target.check_rows(x)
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
        """Draws (count, K, ...) of each site. For those of the rows, use one action's own."""
        each = [
            one.draws(count, seed * len(self) + k, pointwise=False)
            for k, one in enumerate(self.values())
        ]
        return jax.tree.map(lambda *parts: np.stack(parts, axis=1), *each)

    def summary(self, interval: float = 0.9, seed: int = 0) -> "pd.DataFrame":
        """Each action's `Posterior.summary`, indexed by action and parameter."""
        import pandas as pd

        each = {action: one.summary(interval, seed) for action, one in self.items()}
        return pd.concat(each, names=["action"])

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
_means = jax.jit(jax.vmap(predictive.means, (None, 0, None, None)))
_marginal = jax.jit(predictive.marginal)
