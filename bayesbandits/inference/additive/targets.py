"""One action's part of the default model as an ordinary posterior, which NUTS can judge.

Its prior is the model's given the learned variances and every other action's rows.
"""

from dataclasses import field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import pick, pytree, static
from bayesbandits.data.rows import Rows, Summary
from bayesbandits.inference import sites
from bayesbandits.inference.additive.basis import Basis, landmarks_for
from bayesbandits.inference.additive.frame import GENERAL, LIKELIHOODS
from bayesbandits.inference.additive.heads import Table
from bayesbandits.inference.additive.pooled import Pooled
from bayesbandits.inference.additive.refit import Design, Fit, Sample
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.methods.closed_form import ClosedForm
from bayesbandits.inference.methods.ep import EP
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.auto import Additive
from bayesbandits.models.builtin import GLM
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.scaling import Scaling
from bayesbandits.models.target import Target

GIVEN_EFFECTS = "This is its dense part, which takes the effects of ids as given."


@pytree
class Features:
    """The view of features x (..., d) through a basis. Any `known` column after them adds to η."""

    basis: Basis
    names: tuple[str, ...] = static(())
    known: int = static(0)

    def __call__(self, x: Array) -> tuple[Any, Array]:
        """The known part of η, and φ."""
        x, width = jnp.asarray(x), len(self.names)
        return x[..., width + self.known] if x.shape[-1] > width else 0.0, self.basis(
            x[..., :width]
        )


@pytree
class Head(LinearTarget):
    """η = known(x) + φ(x) · (mean + factor · z), with a standard normal prior on z.

    The likelihood sees y clipped to `limits`.
    """

    view: Any = field(default=None)
    mean_weights: Any = None
    factor: Any = None
    limits: Any = (-np.inf, np.inf)

    @property
    def coordinates(self) -> list[str]:
        rest = [f"smooth[{i}]" for i in range(self.width - 1 - len(self.columns))]
        return ["intercept", *(f"weights[{column}]" for column in self.columns), *rest]

    def design(self, x: Array) -> tuple[Array, Array]:
        known, phi = self.view(x)
        return known + phi @ self.mean_weights, phi @ self.factor

    def predictor(self, z: Array, x: Array) -> Array:
        known, phi = self.view(x)
        return known + phi @ (self.mean_weights + self.factor @ z)

    def log_likelihood(self, z: Array, row: Rows) -> Array:
        return super().log_likelihood(z, self._clipped(row))

    def curvature(self, z: Array, rows: Rows) -> tuple[Array, Array, Array]:
        return super().curvature(z, self._clipped(rows))

    def residual_columns(self, rows: Rows) -> Array:
        return super().residual_columns(self._clipped(rows))

    def _clipped(self, rows: Rows) -> Rows:
        return rows._replace(y=jnp.clip(rows.y, *self.limits))

    def sites(self, z: Array) -> dict[str, Array]:
        """The straight part in the user's units: the smooth term has no average slope."""
        basis, whole = self.view.basis, self.mean_weights + self.factor @ z
        weights = whole[1 : 1 + basis.center.size] / basis.spread
        found = {"weights": weights, "intercept": whole[0] - basis.center @ weights}
        return found | ({"noise": self.scaling.noise} if self.model.family == "linear" else {})


@pytree
class Hurdle(Target):
    """y is 0, or with a logistic chance a Gaussian amount. z is the chance's, then the amount's."""

    chance: Head
    amount: Head
    view: Any = None

    is_log_concave = has_fixed_prior = True

    @property
    def size(self) -> int:
        return 2 * self.chance.size

    @property
    def columns(self) -> tuple[str, ...]:
        return self.view.names

    def log_prior(self, z: Array) -> Array:
        return -0.5 * (z @ z + z.size * np.log(2 * np.pi))

    def log_likelihood(self, z: Array, row: Rows) -> Array:
        first, second = jnp.split(z, 2)
        amount = jnp.where(row.y != 0, self.amount.log_likelihood(second, row), 0.0)
        return self.chance.log_likelihood(first, row._replace(y=1.0 * (row.y != 0))) + amount

    def response(self, z: Array, x: Array, action: Any) -> tuple[Array, Array]:
        first, second = jnp.split(z, 2)
        chance, (size, noise) = self.chance.mean(first, x, 0), self.amount.response(second, x, 0)
        return chance * size, chance * (noise + (1 - chance) * size**2)

    def sample_y(self, z: Array, x: Array, action: Any, key: Array) -> Array:
        (first, second), keys = jnp.split(z, 2), jax.random.split(key)
        return self.chance.sample_y(first, x, 0, keys[0]) * self.amount.sample_y(
            second, x, 0, keys[1]
        )

    def sites(self, z: Array) -> dict[str, Array]:
        first, second = jnp.split(z, 2)
        amount = self.amount.sites(second)
        renamed = {name if name == "noise" else f"amount_{name}": v for name, v in amount.items()}
        return self.chance.sites(first) | renamed

    def sample_prior(self, key: Array) -> Array:
        return jax.random.normal(key, (self.size,))

    def prior_moments(self) -> tuple[Any, Any]:
        return np.zeros(self.size), np.ones(self.size)

    def accepts(self, y: Any) -> Any:
        return True


def posterior(
    design: Design, fit: Fit, rows: Sample, folded: Summary | None, block: int, view: Any
) -> Posterior:
    """One block's posterior. Rows from before a change are left out, and a drift is taken off."""
    frame, heads, record, _ = fit
    rows = pick(rows, (rows.block == block) & (rows.order >= record.since[block]))
    chance, amount = design.tables(frame, record, rows, frame.basis.of_rows(rows.x), folded)
    y, views, slack = np.array(rows.y), [view, view], 0.0
    note = f"auto() took the outcome to be {LIKELIHOODS[int(frame.kind)]}."
    if rows.ids is not None:
        (rows, slack), note = _given_effects(design, fit, rows), f"{note} {GIVEN_EFFECTS}"
        views[1] = replace(view, known=int(frame.has_chance))
    parts: list[Any] = []
    if frame.has_chance:
        parts.append(_head(heads.chance, block, view, _tilt(chance, heads.chance, block)))
    if frame.has_amount:
        units = frame.origin, frame.unit, heads.noise[block]
        head, *rest = _head(heads.amount, block, views[1], pick(amount.folded, block), *units)
        drift = frame.unit * amount.offset
        limits = frame.low - drift.max(initial=0), frame.high - drift.min(initial=0)
        parts.append((replace(head, limits=limits), *rest))
        y[frame.is_amount(rows.y)] -= drift
    target, belief, summary = parts[0] if len(parts) == 1 else _joined(parts[0], parts[1], view)
    method = ClosedForm() if frame.kind == GENERAL else EP()
    seen = Rows(rows.x, y, 0 * rows.block, rows.weight)
    return Posterior(target, belief, seen, summary, method, note=note, slack=slack)


def _given_effects(design: Design, fit: Fit, rows: Sample) -> tuple[Sample, float]:
    """Rows with a further column for each head: what their ids add to η, by all other rows.

    They weigh less by the doubt about that, and a chance is averaged over it. Also returns what
    that doubt comes to in the outcome's units.
    """
    from scipy.special import logit

    frame, heads = fit.frame, fit.heads
    plain = design.tables(frame, fit.record, rows, frame.basis.of_rows(rows.x), None)
    (chance, amount), columns = design.settled(fit, rows, None), []
    if frame.has_chance:
        mean = chance.means(heads.chance)
        likely = np.clip(sites.chance(mean, chance.blur + 0 * mean), 1e-12, 1 - 1e-12)
        columns.append(logit(likely) - plain[0].means(heads.chance))
        weight = rows.weight / (1 + chance.blur * likely * (1 - likely))
        doubt = chance.blur * (likely * (1 - likely) * frame.origin) ** 2
    else:
        weight, doubt = amount.sharpness(heads.noise), amount.blur * frame.unit**2
    if frame.has_amount:
        columns.append(0 * rows.y)
        columns[-1][frame.is_amount(rows.y)] = frame.unit * (amount.offset - plain[1].offset)
    slack = float(np.sum(doubt) / max(len(weight), 1)) ** 0.5
    return rows._replace(x=np.column_stack([rows.x, *columns]), weight=weight), slack


def of_table(model: Additive, rows: Rows, columns: tuple[str, ...]) -> Posterior:
    """The posterior of one table, which has no actions to pool and no order to change in."""
    landmarks = (model.smooth is not False) * landmarks_for(len(columns), 1)
    design = Design(len(columns), landmarks, 1, leads=True)
    sample, fit = Sample(rows.x, rows.y, rows.action, rows.weight, 0 * rows.y), design.start()
    if len(rows.y):
        fit = design.refit(design.rough(fit, sample, None), sample, None)
    return posterior(design, fit, sample, None, 0, Features(fit.frame.basis, columns))


def _head(
    pooled: Pooled,
    block: int,
    view: Any,
    folded: Summary | None,
    origin: float = 0.0,
    unit: float = 1.0,
    noise: float | None = None,
) -> tuple[Head, Gaussian, Summary | None]:
    mean, covariance = pooled.without(block)
    size, is_idle = len(mean), np.diag(covariance) == 0
    root = np.linalg.cholesky(covariance + np.diag(is_idle + 1e-12 * np.diag(covariance)))
    inverse = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(
        inverse @ (pooled.covariance(block) + np.diag(is_idle)) @ inverse.T
    )
    factor = (vectors * np.sqrt(np.maximum(values, 1e-15))) @ vectors.T
    info: dict[str, Any] = {"converged": np.True_}
    belief = Gaussian(inverse @ (pooled.weights()[block] - mean), factor, info)
    root *= ~is_idle[:, None]
    if folded is not None:
        moved = folded.through(root, mean)
        folded = Summary(*(part / (noise or 1) for part in moved))._replace(weight=moved.weight)
    model = (
        GLM("logistic", intercept=False) if noise is None else GLM("linear", None, None, 1.0, False)
    )
    zeros, sd = np.zeros(size), np.float64(1 if noise is None else unit * noise**0.5)
    scaling, given = Scaling(zeros, zeros, zeros + 1, sd), ((0.0,) * size, (1.0,) * size)
    weights = unit * mean + origin * np.eye(size)[0]
    return (
        Head(scaling, model, view, given, mean_weights=weights, factor=unit * root),
        belief,
        folded,
    )


def _tilt(table: Table, pooled: Pooled, block: int) -> Summary | None:
    """A block's older rows, with what its rows' drifting levels add to their log likelihood."""
    folded = pick(table.folded, block)
    if not table.offset.any():
        return folded
    site, alone = table.sites_under(pooled), table._replace(folded=None)
    flat = alone._replace(offset=0 * table.offset)
    drifting = alone.summary(*(table.weight * part for part in site))
    still = flat.summary(*(table.weight * part for part in flat.sites_under(pooled)))
    gap = Summary(*(a[block] - b[block] for a, b in zip(drifting, still, strict=True)))
    centered = gap.score - gap.information @ pooled.weights()[block]
    return Summary(0 * gap.information, centered, np.float64(0), np.float64(0)).plus(folded)


def _joined(chance: Any, amount: Any, view: Any) -> tuple[Hurdle, Gaussian, Summary | None]:
    from scipy.linalg import block_diag

    (first, one, early), (second, other, late) = chance, amount
    mean: Any = np.append(one.mean, other.mean)
    belief = Gaussian(mean, block_diag(one.factor, other.factor), one.info)
    if early is not None:
        late = late or jax.tree.map(np.zeros_like, early)
        information = block_diag(early.information, late.information)
        early = Summary(information, np.append(early.score, late.score), *early[2:])
    return Hurdle(first, second, view), belief, early
