"""One model learned online: a belief for each block of weights, updated and refitted."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import as_key, compilation_token, once, over_runs, pick, select
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.data.space import Space
from bayesbandits.inference import predictive
from bayesbandits.inference.base import Belief, Inference
from bayesbandits.inference.choice import method_for
from bayesbandits.inference.methods.closed_form import ClosedForm, NormalInverseGamma
from bayesbandits.models.target import Target

SETTLED_ROWS = 50  # for each coefficient
COSTLY_REFIT = 256**3


class Learned(NamedTuple):
    """A learner's state.

    Attributes:
        target: The model with its current scaling.
        beliefs: A belief with a leading axis over blocks.
        kept: The weight of each block's rows at the last refit.
        fresh: The weight that each block has learned since.
        refitted_at: The round of the last refit.
        extra: Whatever a subclass keeps between refits.
    """

    target: Any
    beliefs: Any
    kept: Any
    fresh: Any
    refitted_at: Any
    extra: Any = None


@dataclass(frozen=True)
class Learner:
    """Pure functions of one model, one inference method and one run. Equal learners share code.

    With named actions each has its own independent block of weights, unless the model is joint.
    Where a method takes `x`, it is the context (d,) of named actions or the candidates (K, d).
    """

    needs: ClassVar[tuple[str, ...]] = ()  # the other learners whose state a refit reads

    target: Target = field(compare=False)
    inference: Inference = field(compare=False)
    space: Space
    identity: Any

    @classmethod
    def of(cls, target: Target, inference: Any, space: Space) -> Self:
        """The learner of `target`; `inference` None is the model's default."""
        method = method_for(target, inference)
        identity = jax.tree.structure(target), compilation_token(method) or method
        return cls(target, method, space, identity)

    @property
    def is_separate(self) -> bool:
        """Whether each action has its own block."""
        return self.space.n_actions is not None and not self.target.is_joint

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return (self.space.n_actions or 1) if self.is_separate else 1

    @property
    def groups(self) -> int:
        """How many groups the history sorts rows into by their `action`: one for each block."""
        return self.blocks

    @property
    def row_width(self) -> int:
        """The length of x in this learner's rows."""
        return len(self.space.columns)

    @property
    def is_exact(self) -> bool:
        """Whether updates alone keep the posterior exact."""
        return isinstance(self.inference, ClosedForm) and self.target.has_fixed_prior

    def can_wait(self, state: Learned) -> Any:
        """Whether to put a refit off until the rows have doubled, if none are being forgotten.

        Closed-form updates are exact, so a refit only scales the prior again, which changes next
        to nothing once the rows are many and bear out the scale of the noise. And for a very
        large model with fewer rows than weights, refits would be nearly all of the cost. `state`
        may have a leading axis over runs.
        """
        if self.is_exact or not predictive.has_marginals(state.target, state.beliefs):
            return np.bool_(self.is_exact)
        size, kept, fresh = self.target.size, state.kept.sum(-1), state.fresh.sum(-1)
        is_settled = isinstance(self.inference, ClosedForm) & (kept >= SETTLED_ROWS * size)
        if isinstance(state.beliefs, NormalInverseGamma):
            variance = state.beliefs.rate.sum(-1) / state.beliefs.shape.sum(-1)
            is_settled &= (variance > 0.3) & (variance < 1.3)  # normal noise gives 2/π
        is_costly = self.blocks * max(size, 32) ** 3 >= COSTLY_REFIT
        return (is_settled | (is_costly & (kept < self.blocks * size))) & (fresh < kept)

    def init(self, key: Array) -> Learned:
        """Every block at the same prior, so that untried actions tie."""
        belief = self.inference.init(self.target, key)
        beliefs = jax.tree.map(lambda a: jnp.broadcast_to(a, (self.blocks, *jnp.shape(a))), belief)
        zeros = jnp.zeros(self.blocks)
        return Learned(jax.tree.map(jnp.asarray, self.target), beliefs, zeros, zeros, jnp.zeros(()))

    def update(self, state: Learned, row: Rows) -> Learned:
        """Learn one row, touching only its block."""
        block = row.action if self.blocks > 1 else 0

        def get(leaf: Array) -> Array:
            return jax.lax.dynamic_index_in_dim(leaf, block, keepdims=False)

        def put(leaf: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(leaf, new, block, 0)

        def learn(beliefs: Any) -> Any:
            belief = once(jax.tree.map(get, beliefs))
            return jax.tree.map(put, beliefs, belief.update(state.target, row))

        beliefs = jax.lax.cond(row.weight > 0, learn, lambda beliefs: beliefs, state.beliefs)
        return state._replace(
            beliefs=beliefs, fresh=put(state.fresh, get(state.fresh) + row.weight)
        )

    def refit(self, state: Learned, data: Data, key: Array, *needed: Learned) -> Learned:
        """Rescale on all rows, then refit each block. `data` has a leading axis over blocks."""
        target = select(is_folded(data), state.target, state.target.rescaled(pooled(data)))
        return self.refit_blocks(state._replace(target=target), data, key)

    def refit_blocks(self, state: Learned, data: Data, key: Array) -> Learned:
        """Refit each block under the state's scaling."""

        def refit(belief: Belief, data: Data) -> Belief:
            return self.inference.refit(state.target, data, belief, key)

        return state._replace(beliefs=map_leading(refit, state.beliefs, data))

    def fold(self, state: Learned, data: Data) -> Summary:
        """Each block's summary with the rows of `data` added."""
        return map_leading(lambda b, d: state.target.summarise(b.center, d), state.beliefs, data)

    def summary(self, state: Learned, folded: Summary | None) -> Summary | None:
        """All that a block's belief rests on beside its rows. Called on the host."""
        return folded

    def noise_size(self, state: Learned) -> int:
        """How many standard normal numbers `sample` takes."""
        if self.is_separate and predictive.has_marginals(state.target, state.beliefs):
            return 2 * self.blocks
        return self.blocks * jax.eval_shape(lambda b: pick(b, 0), state.beliefs).noise_size

    def sample(self, state: Learned, x: Array, noise: Array) -> Array:
        """One joint posterior draw (K,) of the actions' mean responses."""
        target, noise = state.target, noise.reshape(self.blocks, -1)
        if self.is_separate and predictive.has_marginals(target, state.beliefs):
            draw = functools.partial(predictive.draw_marginal, target)
            return self._each_block(draw, state.beliefs, x, noise)
        z = jax.vmap(lambda belief, noise: belief.draw(noise))(state.beliefs, noise)
        return self._each_action(lambda z, *rows: predictive.means(target, z, *rows), z, x)

    def expected(self, state: Learned, x: Array) -> Array:
        """A point prediction (K,) of the actions' mean responses."""
        return self._each_action(
            lambda belief, *rows: predictive.expected(state.target, belief, *rows), state.beliefs, x
        )

    def bounds(self, state: Learned, x: Array, score: Any) -> Array:
        """The lower and upper quantiles (2, K) at ∓`score`; see `predictive.bounds`."""
        return self._each_action(
            lambda b, x, a: predictive.bounds(state.target, b, x, a, score), state.beliefs, x
        )

    def _each_action(self, function: Callable[..., Array], blocks: Any, x: Array) -> Array:
        """Apply `function(block, x (n, d), action (n,)) -> (..., n)` to all K actions."""
        count = self.space.n_actions or x.shape[0]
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


def pooled(data: Data) -> Data:
    """The rows of all blocks together, oldest first."""
    return Data(data.rows, data.start[0], data.stop[-1])


def is_folded(data: Data) -> Any:
    """Whether a summary holds rows. It is in scaled coordinates, which must then stay put."""
    return np.False_ if data.summary is None else data.summary.weight.sum() > 0


def map_leading[T](function: Callable[[Any, Data], T], tree: Any, data: Data) -> T:
    """Map over the leading axis of `tree` and of the data's bounds and summary.

    On the CPU that goes in sequence, so each loop inside runs only as long as its own rows need.
    """

    def one(item: Any, start: Any, stop: Any, summary: Summary | None) -> T:
        return function(item, replace(data, start=start, stop=stop, summary=summary))

    parts = (tree, data.start, data.stop, data.summary)
    if len(data.start) == 1:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], one(*pick(parts, 0)))
    return over_runs(one, *parts)


@jax.jit(static_argnums=0)
def refit_runs(
    learner: Learner, state: Learned, data: Data, needed: tuple[Learned, ...], runs: tuple[Any, ...]
) -> Learned:
    """`learner.refit` for each run, compiled apart from the rounds.

    `runs` holds each one's seed words, the weight of its blocks, its round, and whether it is due.
    """

    def refit(run: tuple[Any, ...], data: Data) -> Learned:
        old, needed, (words, kept, now, is_due) = run
        new = old._replace(kept=kept, fresh=jnp.zeros_like(kept), refitted_at=now)
        key = jax.random.fold_in(as_key(words), now.astype(jnp.uint32))
        return select(is_due, learner.refit(new, data, key, *needed), old)

    return map_leading(refit, (state, needed, runs), data)


@jax.jit(static_argnums=0)
def fold_runs(learner: Learner, state: Learned, data: Data) -> Summary:
    """`learner.fold` for each run."""
    return map_leading(learner.fold, state, data)
