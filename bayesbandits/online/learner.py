"""The protocol of one model learned online, and the state that goes with it."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import as_key, at_block, compiled, over_runs, pick, with_block
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.target import Target
from bayesbandits.online.events import Lesson


class Learned[Extra](NamedTuple):
    """A learner's state. `target` and `extra` say what its summary of older rows means.

    Attributes:
        target: The model with its current scaling.
        beliefs: A belief with a leading axis over blocks.
        kept: The weight of each block's rows at the last refit.
        fresh: The weight that each block has learned since.
        refitted_at: The round of the last refit.
        is_worn: Whether an update has found that a refit should not wait.
        extra: What one kind of learner keeps between refits.
        limits: Those of a `Bounded` learner.
        sparse: The effects of ids, if it has any. They never enter compiled code.
    """

    target: Any
    beliefs: Any
    kept: Any
    fresh: Any
    refitted_at: Any
    is_worn: Any
    extra: Extra
    limits: Any = None
    sparse: Any = None

    @classmethod
    def start(cls, target: Any, beliefs: Any, blocks: int, extra: Any = None) -> "Learned":
        """A state that has learned nothing."""
        zeros = jnp.zeros(blocks)
        return cls(target, beliefs, zeros, zeros, jnp.zeros(()), jnp.array(False), extra)

    def counting(self, block: Any, weight: Any) -> "Learned[Extra]":
        """This state with more fresh weight in one block."""
        fresh = with_block(self.fresh, at_block(self.fresh, block) + weight, block)
        return self._replace(fresh=fresh)

    def refitted(self, kept: Any, now: Any) -> "Learned[Extra]":
        """This state with its counts as they stand after a refit in round `now`."""
        nothing = {"fresh": 0 * self.fresh, "is_worn": self.is_worn & False}
        return self._replace(kept=kept, refitted_at=now, **nothing)


class State[Own](NamedTuple):
    """All that one run of a policy knows, in plain arrays.

    Attributes:
        rounds: The rounds observed.
        learned: Each learner's state, by name.
        own: What a policy keeps beside its learners.
    """

    rounds: Any
    learned: dict[str, Learned]
    own: Own

    def having(self, **learned: Learned) -> "State[Own]":
        """This state with those of some learners replaced."""
        return self._replace(learned=self.learned | learned)

    def without_sparse(self) -> "State[Own]":
        """This state as compiled code takes it."""
        return self.having(
            **{name: one._replace(sparse=None) for name, one in self.learned.items()}
        )


class Refit(NamedTuple):
    """What a refit is told of each run.

    Attributes:
        words: The seed words (runs, 2).
        kept: The weight (runs, blocks) of the rows.
        now: The round (runs,).
        is_due: Which (runs,) are to be refitted; the others stay as they are.
    """

    words: Any
    kept: Any
    now: Any
    is_due: Any


class RowLayout(NamedTuple):
    """How a learner's history holds its rows.

    Attributes:
        features: The length d of a feature vector.
        groups: How many values of `action` the rows are sorted by; 1 for no sorting.
        copies: How many feature vectors lie end to end in x.
        extras: How many other numbers follow them.
    """

    features: int
    groups: int
    copies: int = 1
    extras: int = 0

    @property
    def width(self) -> int:
        """The length of x."""
        return self.copies * self.features + self.extras

    def changed(self, x: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Rows' x (..., width) with `change` applied to each feature vector."""
        *vectors, rest = np.split(x, self.features * np.arange(1, self.copies + 1), axis=-1)
        return np.concatenate([*map(change, vectors), rest], axis=-1)


@dataclass(frozen=True)
class Learner(abc.ABC):
    """One model, as pure functions of one run. Equal learners share compiled code.

    Attributes:
        lesson: The row that it takes from an event.
        layout: How its rows are kept.
        needs: The other learners whose state a refit reads.
    """

    takes_ids: ClassVar[bool] = False  # whether its rows hold ids after their features

    lesson: Lesson
    layout: RowLayout
    needs: tuple[str, ...]

    @abc.abstractmethod
    def init(self, key: Array) -> Learned:
        """The state before any data."""

    @abc.abstractmethod
    def update(self, state: Learned, row: Rows) -> Learned:
        """Learn one row cheaply. A row of weight 0 changes nothing."""

    @abc.abstractmethod
    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        """The state given all of `data`, and the data's summary in that state's terms.

        The bounds and the summary of `data` have a leading axis over groups.
        """

    def fold(self, state: Learned, data: Data) -> Summary | None:
        """Each group's summary with the rows of `data` added; None to let old rows go."""
        return None

    def refit_runs(
        self, state: Learned, data: Data, needed: tuple[Learned, ...], refit: Refit
    ) -> tuple[Learned, Summary | None]:
        """`refit` along a leading axis over runs. It is done with `data` when it returns."""
        # A run without rows stays as it began, whichever runs it is computed beside.
        is_due = refit.is_due & (refit.kept + np.asarray(state.kept)).any(axis=1)
        if not is_due.any():
            return state, data.summary
        refit = refit._replace(is_due=is_due)
        return jax.block_until_ready(_refit_runs(self, state, data, needed, refit))

    def fold_runs(self, state: Learned, data: Data) -> tuple[Learned, Summary | None]:
        """The state, and `fold` along a leading axis over runs."""
        return state, _fold_runs(self, state, data)

    def can_fold(self, kept: Any, folded: Any) -> Any:
        """Whether (runs,) rows can be folded without a refit, from the weight fitted and folded.

        Rows are expanded about a posterior that has seen enough; a linear model needs only to
        have been scaled.
        """
        return np.bool_(self.is_linear) & (folded > 0)

    def afresh(self, state: Learned) -> Learned:
        """`state` for a refit whose result must not depend on the beliefs that it starts from."""
        return state

    def summary_size(self, state: Learned) -> int:
        """The number of coordinates that `grown` gives places among."""
        return state.target.size

    @property
    def is_linear(self) -> bool:
        """Whether a summary is exact wherever the rows are expanded."""
        return False

    def can_wait(self, state: Learned) -> Any:
        """Whether (runs,) to put a refit off, from a state with a leading axis over runs."""
        return np.False_

    def posterior(self, state: Learned, data: Data, block: int) -> Posterior:
        """On the host, what one block believes, with the rows behind it."""
        raise TypeError(f"{type(self).__name__} holds no posterior.")

    @abc.abstractmethod
    def grown(
        self, old: Learned, new: Learned, rows: Callable[[], tuple[Rows, Rows]]
    ) -> tuple[Learned, np.ndarray | None]:
        """On the host, `old` from a narrower space written into this learner's `new` start.

        Also returns where each coordinate of the old summary lies in a new one, or None if that
        cannot be told. `rows` gives a few of the rows so far, as they were and as they are now.
        """


class Predictor(Learner):
    """A learner that says what each action's mean response may be.

    `x` is the context (d,) of named actions, or the candidates (K, d).

    Attributes:
        target: The model before any data.
        is_separate: Whether each named action has a block of its own.
    """

    # Whether it tells actions and contexts apart so finely that optimism must adapt to each.
    is_flexible: ClassVar[bool] = False

    target: Target
    is_separate: Any

    @abc.abstractmethod
    def noise_size(self, state: Learned) -> int:
        """How many standard normal numbers `sample` takes. `state` may hold only shapes."""

    @abc.abstractmethod
    def sample(self, state: Learned, x: Array, noise: Array) -> Array:
        """One joint posterior draw (K,)."""

    def choice(self, state: Learned, x: Array, noise: Array, allowed: Any) -> Array:
        """The draw (K,) by which to choose among the actions `allowed`; with None, `sample`."""
        return self.sample(state, x, noise)

    @abc.abstractmethod
    def expected(self, state: Learned, x: Array) -> Array:
        """A point prediction (K,)."""

    @abc.abstractmethod
    def bounds(self, state: Learned, x: Array, score: Any) -> Array:
        """The lower and upper quantiles (2, K) at ∓`score`; see `predictive.bounds`."""

    @abc.abstractmethod
    def average(self, state: Learned) -> tuple[Any, Array]:
        """Something with a target's `response` and `is_joint`, and the z of the average block."""

    def changes(self, state: Learned) -> list[list[float]]:
        """On the host, each change noticed: decision, action or −1, outcome before, after."""
        return []

    def revisited(self, state: Learned, values: Array, noise: Array) -> Array:
        """`values` (..., K), raised now and then for an action that may have changed unseen."""
        return values


def is_costly(blocks: int, size: int) -> bool:
    """Whether refits would be nearly all of a model's cost while its rows are few."""
    return blocks * max(size, 32) ** 3 >= 256**3


def of_run(data: Data, run: int) -> Data:
    """One run's part of data whose bounds and summary have a leading axis over runs."""
    start, stop, summary = pick((data.start, data.stop, data.summary), run)
    return replace(data, start=start, stop=stop, summary=summary)


def pooled(data: Data) -> Data:
    """The rows of all groups together, oldest first."""
    return Data(data.rows, data.start[0], data.stop[-1], prepare=data.prepare)


def is_folded(data: Data) -> Any:
    """Whether a summary holds rows."""
    return np.False_ if data.summary is None else data.summary.weight.sum() > 0


def group_of(data: Data, group: int) -> tuple[Rows, Summary | None]:
    """On the host, a copy of one group's rows, with their present weights, and its summary."""
    index = np.arange(data.start[group], data.stop[group])
    index = index if data.order is None else data.order[index]
    rows = Rows(*(np.asarray(column[index]) for column in data.rows))
    return data.prepare(rows) if data.prepare else rows, pick(data.summary, group)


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


@compiled()
def _refit_runs(
    learner: Learner, state: Learned, data: Data, needed: tuple[Learned, ...], refit: Refit
) -> tuple[Learned, Summary | None]:
    def one(run: tuple[Any, ...], data: Data) -> tuple[Learned, Summary | None]:
        old, needed, (words, kept, now, is_due) = run
        key = jax.random.fold_in(as_key(words), now.astype(jnp.uint32))
        return jax.lax.cond(
            is_due,
            lambda: learner.refit(old.refitted(kept, now), data, key, *needed),
            lambda: (old, data.summary),
        )

    return map_leading(one, (state, needed, refit), data)


@compiled()
def _fold_runs(learner: Learner, state: Learned, data: Data) -> Summary | None:
    return map_leading(learner.fold, state, data)
