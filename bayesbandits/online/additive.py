"""The default model learned online: exact pooled updates in each round, and refits on the host."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import at_block, embedded, once, pick, with_block
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.data.space import Space
from bayesbandits.inference import sites
from bayesbandits.inference.additive import changes, targets
from bayesbandits.inference.additive.basis import landmarks_for
from bayesbandits.inference.additive.effects import Offsets
from bayesbandits.inference.additive.frame import BINARY, Frame
from bayesbandits.inference.additive.pooled import Marginal, Pooled
from bayesbandits.inference.additive.refit import Design, Fit, Heads, Sample
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.adapter import adapt
from bayesbandits.models.auto import Additive
from bayesbandits.models.builtin import linear, logistic
from bayesbandits.models.target import Target
from bayesbandits.online.events import Event, Lesson
from bayesbandits.online.growth import SomeRows
from bayesbandits.online.learner import Learned, Predictor, RowLayout, is_costly
from bayesbandits.online.on_host import OnHost

NEGLIGIBLE = 1e-4  # the share of all weight below which older rows are let go
# The share of the doubt about slopes and bends that a choice draws, and its growth with `neglect`.
LEAST_DRAWN, DRAWN_GROWTH = 0.1, 0.3


@dataclass(frozen=True)
class Ordered:
    """A lesson whose rows end with the order of their decision."""

    lesson: Lesson

    def __call__(self, event: Event) -> Rows:
        row, xp = self.lesson(event), event.x.__array_namespace__()
        return row._replace(x=xp.concat([row.x, xp.asarray(event.order)[..., None]], axis=-1))


@dataclass(frozen=True)
class AdditiveLearner(OnHost, Predictor):
    """Its state holds a `Fit`, as `target`, `beliefs` and `extra`.

    Attributes:
        target: A plain model that takes the same outcomes.
    """

    is_flexible: ClassVar[bool] = True

    design: Design
    target: Target = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)

    @classmethod
    def of(cls, model: Additive, space: Space, lesson: Lesson, kind: int | None = None) -> Self:
        """The learner of `model`, with the likelihood `kind` or else its own choice."""
        width, blocks, named = len(space.columns), space.n_actions or 1, bool(space.n_actions)
        bends = named if model.smooth is None else model.smooth
        design = Design(width, bends * landmarks_for(width, blocks), blocks, not named, kind)
        plain = adapt(logistic() if kind == BINARY else linear(), space)
        layout = RowLayout(width, blocks, extras=1)
        return cls(Ordered(lesson), layout, (), design, plain, space.columns)

    @property
    def is_separate(self) -> bool:
        return not self.design.leads

    def can_wait(self, state: Learned) -> Any:
        """A very large model with fewer rows than weights waits until they have doubled."""
        kept, fresh = np.asarray(state.kept).sum(-1), np.asarray(state.fresh).sum(-1)
        blocks, size = self.design.blocks, self.target.size
        return is_costly(blocks, size) & (kept < blocks * size) & (fresh < kept)

    def init(self, key: Array) -> Learned:
        frame, heads, record = jax.tree.map(jnp.asarray, self.design.start()[:3])
        return Learned.start(frame, heads, self.design.blocks, record)

    def update(self, state: Learned, row: Rows) -> Learned:
        block, frame = row.action if self.design.blocks > 1 else 0, state.target
        x, y, weight = row.x[: self.design.width], row.y, row.weight

        def known(head: int) -> tuple[Array, Array]:
            offsets = self._offsets(row.x[:-1], head)
            return jnp.sum(offsets.mean), jnp.sum(offsets.variance)

        def learn_chance(pooled: Pooled, phi: Array) -> tuple[Pooled, Array]:
            offset, blur = known(0)

            def site(mean: Array, variance: Array) -> sites.Site:
                precision, shift = sites.matched(mean + offset, variance, y != 0, blur)
                return sites.Site(weight * precision, weight * (shift - precision * offset))

            pooled, mean, variance = pooled.update(phi, site)
            chance = sites.chance(mean + offset, variance + blur)
            return pooled, changes.chance_ratios(chance, 1.0 * (y != 0))

        def learn_amount(pooled: Pooled, phi: Array) -> tuple[Pooled, Array]:
            offset, blur = known(1)
            noise, amount = at_block(state.beliefs.noise, block) + blur, frame.standard(y) - offset
            site = sites.Site(weight / noise, weight * amount / noise)
            pooled, mean, variance = pooled.update(phi, lambda *_: site)
            return pooled, changes.amount_ratios((amount - mean) / jnp.sqrt(noise + variance))

        def learn(heads: Heads) -> tuple[Heads, Array]:
            phi, ratios = once(frame.basis(x)), jnp.zeros(4)
            for name, step, applies in (
                ("amount", learn_amount, frame.has_amount & frame.is_amount(y)),
                ("chance", learn_chance, frame.has_chance),
            ):
                if (pooled := getattr(heads, name)) is not None:
                    skip = lambda pooled, _, ratios=ratios: (pooled, ratios)  # noqa: E731
                    pooled, ratios = jax.lax.cond(applies, step, skip, pooled, phi)
                    heads = heads._replace(**{name: pooled})
            odds = at_block(heads.odds, block) * jnp.exp(jnp.minimum(weight, 1) * ratios)
            odds = jnp.minimum(odds, 10 * changes.ALARM)
            is_worn = (odds.max() > changes.ALARM) | frame.is_unexpected(x, y)
            return heads._replace(odds=with_block(heads.odds, odds, block)), state.is_worn | is_worn

        heads = state.beliefs._replace(
            odds=state.beliefs.odds + changes.HAZARD / self.design.blocks
        )
        # Only one action's part passes through the branches, which would copy all that they take.
        names = [name for name in ("chance", "amount") if getattr(heads, name) is not None]
        parts = once(heads._replace(**{n: getattr(heads, n).of_block(block) for n in names}))
        parts, is_worn = jax.lax.cond(weight > 0, learn, lambda same: (same, state.is_worn), parts)
        heads = parts._replace(
            **{n: getattr(heads, n).having(getattr(parts, n), block) for n in names}
        )
        return state._replace(beliefs=heads, is_worn=is_worn).counting(block, weight)

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        rows, folded = self.read(data)
        if not rows.weight.sum() > 0:
            return state._replace(beliefs=self.design.start().heads), data.summary
        fit = self.fitted(self.fit_of(state), rows, folded)
        return self.having(state, fit), emptied(data, folded)

    def fit_of(self, state: Learned) -> Fit:
        """The fit in a state."""
        return Fit(state.target, state.beliefs, state.extra)

    def having(self, state: Learned, fit: Fit) -> Learned:
        """The state with another fit."""
        return state._replace(target=fit.frame, beliefs=fit.heads, extra=fit.record)

    def afresh(self, state: Learned) -> Learned:
        return state._replace(beliefs=None)

    def fitted(self, old: Fit, rows: Sample, folded: Summary | None, unit: Any = None) -> Fit:
        """The new fit, starting from the old one unless that has lost its heads."""
        if old.heads is None:
            old = self.design.rough(old, rows, folded, unit)
        return self.design.refit(old, rows, folded, unit)

    def fold(self, state: Learned, data: Data) -> Summary | None:
        return self.design.fold(self.fit_of(state), *self.read(data))[0]

    def read(self, data: Data) -> tuple[Sample, Summary | None]:
        """The rows of all blocks, and their summary if it still counts."""
        index = np.arange(data.start[0], data.stop[-1])
        x, y, _, weight = pick(data.rows, index if data.order is None else data.order[index])
        block = np.repeat(np.arange(self.design.blocks), data.stop - data.start)
        rows, folded = Sample(x[:, :-1], y, block, weight, x[:, -1]), data.summary
        if (np.diff(rows.order)[np.diff(block) == 0] < 0).any():
            rows = pick(rows, np.lexsort((rows.order, block)))
        counts = folded is not None and folded.weight.sum() > NEGLIGIBLE * weight.sum()
        return rows, folded if counts else None

    def posterior(self, state: Learned, data: Data, block: int) -> Posterior:
        view = targets.Features(state.target.basis, self.columns)
        return targets.posterior(self.design, self.fit_of(state), *self.read(data), block, view)

    def grown(
        self, old: Learned, new: Learned, rows: SomeRows
    ) -> tuple[Learned, np.ndarray | None]:
        """The old frame with room for the new columns. The heads start again, at once."""
        was, now = old.target.basis, new.target.basis
        (landmarks, width), (more, wider) = was.landmarks.shape, now.landmarks.shape
        counts = embedded((old.kept, old.fresh, old.extra), (new.kept, new.fresh, new.extra))
        new = new._replace(kept=counts[0], fresh=counts[1], extra=counts[2], is_worn=np.True_)
        if more < landmarks:
            return new, None
        places, mixing = np.r_[: 1 + width, 1 + wider : 1 + wider + landmarks], np.array(now.mixing)
        mixing[places, :landmarks] = was.mixing
        frame = old.target._replace(basis=embedded(was, now)._replace(mixing=mixing))
        return new._replace(target=frame), np.append(places, now.size + places)

    def changes(self, state: Learned) -> list[list[float]]:
        return [row for row in state.extra.log.tolist() if row[1] > -2]

    def summary_size(self, state: Learned) -> int:
        return 2 * state.target.basis.size

    def average(self, state: Learned) -> tuple[Frame, Array]:
        return state.target, jnp.stack([state.beliefs.chance.center, state.beliefs.amount.center])

    def noise_size(self, state: Learned) -> int:
        heads = 2 if self.design.kind is None else 1
        return heads * (state.target.basis.size + self.is_separate * self.design.blocks) + 1

    def sample(self, state: Learned, x: Array, noise: Array) -> Array:
        return self.choice(state, x, noise, None)

    def choice(self, state: Learned, x: Array, noise: Array, allowed: Any) -> Array:
        """A named action's level is drawn in full, and the rest as far as it has been neglected.

        Varied contexts explore an action's slopes and bends for nothing, and an id is worth
        exploring only as far as it will return. Doubt that is not drawn is averaged over.
        """
        size, dense = state.target.basis.size, AdditiveLearner.noise_size(self, state)
        shares = noise[1:dense].reshape(1 + (self.design.kind is None), -1)

        def draw(head: int, pooled: Pooled, phi: Array) -> tuple[Array, Any]:
            common, own = once(pooled.factor @ shares[-head, :size]), shares[-head, size:]
            shift, of_ids, blur = self._drawn(x, head, noise, allowed is not None)
            if not self.is_separate:
                return phi @ (pooled.center + common) + shift, blur
            (mean, variance, loading), rest = pooled.marginals(phi), jnp.zeros(())
            if allowed is not None:
                rows = self._noise(state, head, mean) / (variance + 1e-300)
                share = LEAST_DRAWN + DRAWN_GROWTH * jnp.maximum(
                    *self.neglect(state, allowed, rows)
                )
                level = pooled.own[:, 0] * pooled.freedom[:, 0, 0]
                rest = once(jnp.maximum(variance - level, 0) * jnp.maximum(1 - share, 0))
            spread = jnp.sqrt(variance - rest + of_ids)
            return mean + shift + loading @ common + spread * own, blur + rest

        values = self._response(
            state, x, lambda *a: _blurred_chance(*draw(0, *a)), lambda *a: draw(1, *a)[0], ()
        )
        return self.revisited(state, values, noise[0])

    def neglect(self, state: Learned, allowed: Array, rows: Array) -> tuple[Array, Array]:
        """log⁺ of how far each named action (K,) falls short of an equal share of the data.

        That is by all its rows, and by the `rows` that its belief is worth in this context.
        """
        counts = state.kept + state.fresh + 1
        share = counts @ allowed / allowed.sum()
        overall, here = (jnp.clip(share / n, 1, 1e12) for n in (counts, rows * self.target.size))
        return jnp.log(overall), jnp.log(here)

    def expected(self, state: Learned, x: Array) -> Array:
        def chance(pooled: Pooled, phi: Array) -> Array:
            (mean, variance, _), offsets = self._marginals(pooled, phi), self._offsets(x, 0)
            return sites.chance(mean + offsets.mean, variance + offsets.variance)

        def amount(pooled: Pooled, phi: Array) -> Array:
            return self._marginals(pooled, phi).mean + self._offsets(x, 1).mean

        return self._response(state, x, chance, amount, ())

    def bounds(self, state: Learned, x: Array, score: Any) -> Array:
        """They leave out the doubt that all named actions share, which no choice would resolve."""
        sides = jnp.array([[-1.0], [1.0]])

        def ends(head: int, pooled: Pooled, phi: Array) -> Array:
            (mean, variance, _), offsets = self._marginals(pooled, phi), self._offsets(x, head)
            if callable(score):
                level = score(self._noise(state, head, mean) / (variance + 1e-300))
                reach = jnp.sqrt(level**2 * variance + offsets.bonus)
            else:
                reach = score * jnp.sqrt(variance + offsets.private)
            return mean + offsets.mean + sides * once(reach)

        return self._response(
            state, x, lambda *a: jax.nn.sigmoid(ends(0, *a)), lambda *a: ends(1, *a), (2,)
        )

    def revisited(self, state: Learned, values: Array, noise: Array) -> Array:
        """With the chance that an action has leapt up unseen, it is as good as any."""
        if not self.is_separate:
            return values
        odds = state.beliefs.odds[:, changes.LEAP]
        edges, point = jnp.cumsum(odds) / (1 + odds.sum()), jax.scipy.special.ndtr(noise)
        is_chosen = jnp.arange(odds.size) == jnp.sum(edges <= point)
        return jnp.where(is_chosen, values.max(-1, keepdims=True), values)

    def _noise(self, state: Learned, head: int, mean: Array) -> Array:
        """The variance of one row, on the scale of η."""
        if head == 0:
            return 2 + 2 * jnp.cosh(jnp.minimum(abs(mean), 30))
        return state.beliefs.noise if self.is_separate else state.beliefs.noise[0]

    def _offsets(self, x: Array, head: int) -> Offsets:
        """What ids add to the η (K,) of the chance, which is head 0, or of the amount."""
        return Offsets()

    def _drawn(self, x: Array, head: int, noise: Array, is_choice: bool) -> tuple[Any, Any, Any]:
        """A draw of part of that; the variance to draw with each action's own; and the rest."""
        return 0.0, 0.0, 0.0

    def _marginals(self, pooled: Pooled, phi: Array) -> Marginal:
        if self.is_separate:
            return pooled.marginals(phi)
        return Marginal(phi @ pooled.center, jnp.sum((phi @ pooled.factor) ** 2, axis=-1), None)

    def _response(
        self,
        state: Learned,
        x: Array,
        chance: Callable[[Pooled, Array], Array],
        amount: Callable[[Pooled, Array], Array],
        lead: tuple[int, ...],
    ) -> Array:
        """chance × amount (*lead, K), from functions of a head and φ; the amount's gives η."""
        frame: Frame = state.target
        heads, phi = state.beliefs, once(frame.basis(x[..., : self.design.width]))
        ones = jnp.ones((*lead, self.design.blocks if self.is_separate else len(x)))

        def size() -> Array:
            return jnp.maximum(frame.origin + frame.unit * amount(heads.amount, phi), frame.least)

        if self.design.kind is not None:
            return chance(heads.chance, phi) if self.design.kind == BINARY else size()
        likely = jax.lax.cond(frame.has_chance, lambda: chance(heads.chance, phi), lambda: ones)
        sizes = jax.lax.cond(frame.has_amount, size, lambda: ones)
        # The best case of a loss is its lowest chance.
        return sizes * (jnp.where(sizes < 0, likely[::-1], likely) if lead else likely)


def _blurred_chance(eta: Array, variance: Any) -> Array:
    """Nearly E sigmoid(η + ε) for a normal ε of that variance (MacKay, 1992)."""
    return jax.nn.sigmoid(eta * (1 + np.pi / 8 * variance) ** -0.5)


def emptied(data: Data, folded: Summary | None) -> Summary | None:
    """The data's summary, as zeros if it was found negligible."""
    return folded or jax.tree.map(np.zeros_like, data.summary)
