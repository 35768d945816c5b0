"""Any model under any inference method, with an independent belief for each block of weights."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import at_block, compilation_token, once, pick, with_block
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.data.space import Space
from bayesbandits.inference import predictive
from bayesbandits.inference.base import Belief, Inference
from bayesbandits.inference.choice import method_for
from bayesbandits.inference.methods.closed_form import ClosedForm, has_closed_form
from bayesbandits.inference.methods.ep import EP
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.target import Target
from bayesbandits.online import growth
from bayesbandits.online.events import Lesson
from bayesbandits.online.learner import (
    Learned,
    Predictor,
    RowLayout,
    group_of,
    is_costly,
    map_leading,
    pooled,
)

SETTLED_ROWS = 50  # for each coefficient


@dataclass(frozen=True)
class Blockwise(Predictor):
    """With named actions each has its own block, unless the model is joint.

    Attributes:
        target: The model, with its columns numbered: compiled code depends on no name.
        columns: Their names.
        n_actions: K for named actions, or None for candidates.
        updates: Whether a belief takes each row between refits, or stays as the method left it.
    """

    target: Target = field(compare=False)
    inference: Inference = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)
    n_actions: int | None
    updates: bool
    identity: Any

    @classmethod
    def of(
        cls, target: Target, inference: Any, space: Space, lesson: Lesson, updates: bool = True
    ) -> Self:
        """The learner of `target`; `inference` None is the model's default."""
        method, columns = method_for(target, inference), target.columns
        target = renamed(target, Space.numbered(len(columns)).columns)
        identity = jax.tree.structure(target), compilation_token(method) or method
        layout = RowLayout(len(space.columns), 1 if target.is_joint else space.n_actions or 1)
        return cls(lesson, layout, (), target, method, columns, space.n_actions, updates, identity)

    def as_kind[T: Blockwise](self, kind: type[T], **changes: Any) -> T:
        """This learner as an instance of a subclass."""
        return kind(**{name: getattr(self, name) for name in self.__match_args__} | changes)

    @property
    def is_separate(self) -> bool:
        return self.n_actions is not None and not self.target.is_joint

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return (self.n_actions or 1) if self.is_separate else 1

    @property
    def is_exact(self) -> bool:
        """Whether updates alone keep the posterior exact."""
        is_closed = isinstance(self.inference, ClosedForm)
        return is_closed and self.target.has_fixed_prior and self.updates

    @property
    def is_linear(self) -> bool:
        return has_closed_form(self.target)

    def can_wait(self, state: Learned) -> Any:
        """Two kinds of model wait until their rows have doubled.

        Closed-form updates are exact and EP's nearly so. A refit then only scales the prior again,
        which changes next to nothing once the rows are many and bear out the scale of the noise.
        And for a very large model with fewer rows than weights, refits would be nearly all of the
        cost.
        """
        if self.is_exact or not predictive.has_marginals(state.target, state.beliefs):
            return np.bool_(self.is_exact)
        size, kept, fresh = self.target.size, _total(state.kept), _total(state.fresh)
        is_settled = isinstance(self.inference, ClosedForm | EP) & (kept >= SETTLED_ROWS * size)
        if hasattr(state.beliefs, "rate"):
            variance = _total(state.beliefs.rate) / _total(state.beliefs.shape)
            is_settled &= (variance > 0.3) & (variance < 1.3)  # normal noise gives 2/π
        is_early = is_costly(self.blocks, size) & (kept < self.blocks * size)
        return (is_settled | is_early) & (fresh < kept)

    def init(self, key: Array) -> Learned:
        """Every block at the same prior, so that untried actions tie."""
        belief = self.inference.init(self.target, key)
        beliefs = jax.tree.map(lambda a: jnp.broadcast_to(a, (self.blocks, *jnp.shape(a))), belief)
        return Learned.start(jax.tree.map(jnp.asarray, self.target), beliefs, self.blocks)

    def update(self, state: Learned, row: Rows) -> Learned:
        """Learn one row, touching only its block."""
        block = row.action if self.blocks > 1 else 0

        def learn(beliefs: Any) -> tuple[Any, Array]:
            belief = once(at_block(beliefs, block)).update(state.target, row)
            return with_block(beliefs, belief, block), state.is_worn | belief.is_spent()

        state = state.counting(block, row.weight)
        if not self.updates:
            return state
        beliefs, is_worn = jax.lax.cond(
            row.weight > 0, learn, lambda beliefs: (beliefs, state.is_worn), state.beliefs
        )
        return state._replace(beliefs=beliefs, is_worn=is_worn)

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        folded = jax.tree.map(lambda part: part.sum(0), data.summary)
        target = state.target.rescaled(replace(pooled(data), summary=folded))
        return self.refit_blocks(state, target, data, key)

    def refit_blocks(
        self, state: Learned, target: Target, data: Data, key: Array
    ) -> tuple[Learned, Summary | None]:
        """Refit each block under the new scaling of `target`."""
        data = replace(data, summary=carried(data.summary, state.target, target))

        def refit(belief: Belief, data: Data) -> Belief:
            return self.inference.refit(target, data, belief, key)

        beliefs = map_leading(refit, state.beliefs, data)
        return state._replace(target=target, beliefs=beliefs), data.summary

    def fold(self, state: Learned, data: Data) -> Summary:
        return map_leading(lambda b, d: state.target.summarise(b.center, d), state.beliefs, data)

    def posterior(self, state: Learned, data: Data, block: int) -> Posterior:
        target, belief = renamed(state.target, self.columns), pick(state.beliefs, block)
        return Posterior(target, belief, *group_of(data, block), self.inference)

    def grown(
        self, old: Learned, new: Learned, rows: Callable[[], tuple[Rows, Rows]]
    ) -> tuple[Learned, np.ndarray | None]:
        return growth.grown_blocks(old, new, rows)

    def average(self, state: Learned) -> tuple[Target, Array]:
        in_use = state.kept + state.fresh > 0
        share = jnp.where(in_use.any(), in_use, 1.0)
        return state.target, share / share.sum() @ jax.vmap(lambda b: b.center)(state.beliefs)

    def noise_size(self, state: Learned) -> int:
        if self.is_separate and predictive.has_marginals(state.target, state.beliefs):
            return 2 * self.blocks
        return self.blocks * jax.eval_shape(lambda b: pick(b, 0), state.beliefs).noise_size

    def sample(self, state: Learned, x: Array, noise: Array) -> Array:
        target, noise = state.target, noise.reshape(self.blocks, -1)
        if self.is_separate and predictive.has_marginals(target, state.beliefs):
            draw = functools.partial(predictive.draw_marginal, target)
            return self._each_block(draw, state.beliefs, x, noise)
        z = jax.vmap(lambda belief, noise: belief.draw(noise))(state.beliefs, noise)
        return self._each_action(lambda z, *rows: predictive.means(target, z, *rows), z, x)

    def expected(self, state: Learned, x: Array) -> Array:
        return self._each_action(
            lambda belief, *rows: predictive.expected(state.target, belief, *rows), state.beliefs, x
        )

    def bounds(self, state: Learned, x: Array, score: Any) -> Array:
        return self._each_action(
            lambda b, x, a: predictive.bounds(state.target, b, x, a, score), state.beliefs, x
        )

    def _each_action(self, function: Callable[..., Array], blocks: Any, x: Array) -> Array:
        """Apply `function(block, x (n, d), action (n,)) -> (..., n)` to all K actions."""
        count = self.n_actions or x.shape[0]
        actions = jnp.arange(count)
        if self.is_separate:
            return self._each_block(
                lambda block, x, a: function(block, x[None], a[None])[..., 0], blocks, x, actions
            )
        return function(pick(blocks, 0), jnp.broadcast_to(x, (count, x.shape[-1])), actions)

    def _each_block(
        self, function: Callable[..., Array], blocks: Any, x: Array, each: Array
    ) -> Array:
        """Map `function(block, x, each)` over the blocks, into the last axis."""
        if self.blocks * self.target.size**2 < 2**13:
            return jax.vmap(function, (0, None, 0), -1)(blocks, x, each)
        # Given one x for all blocks, XLA would transpose every factor in every round.
        return jax.vmap(function, 0, -1)(blocks, jnp.broadcast_to(x, (self.blocks, *x.shape)), each)


def _total(by_block: Any) -> np.ndarray:
    return np.asarray(by_block).sum(-1)


def renamed(target: Any, columns: tuple[str, ...]) -> Any:
    """`target` with other names for its columns."""
    return replace(target, view=replace(target.view, names=columns))


def carried(summary: Summary | None, old: Target, new: Target) -> Summary | None:
    """Each block's summary, moved from the scaling of one target to that of another."""
    return summary and jax.vmap(functools.partial(new.carried, old))(summary)
