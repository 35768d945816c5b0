"""The default model with sparse effects, which stay on the host in its state's `sparse`.

A compiled round never sees an id. It gets what the ids add to η, as numbers that follow the dense
features: (2 learners, 2 heads, 5 `Offsets`, K actions), with K = 1 for one candidate or one row.
The effects learn the latest rows together, at each look.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import one_blas_thread, pick, to_numpy
from bayesbandits.data.crosses import BLOCK_BITS, Crosses
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference.additive.effects import Effects, Offsets
from bayesbandits.inference.additive.refit import Fit, Sample
from bayesbandits.online.additive import AdditiveLearner
from bayesbandits.online.learner import Learned, RowLayout, of_run

OFFSETS = (2, 2, len(Offsets._fields))
DRAWN = 0.2  # of the variance worth exploring, as the best of many draws lies some 2 sds out


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Sparse:
    """The effects of the chance and of the amount, which maps over a state pass by."""

    heads: tuple[Effects, Effects] = (Effects(), Effects())


@dataclass(frozen=True)
class SparseLearner(AdditiveLearner):
    """Serves one run.

    Attributes:
        place: Which of the two learners' offsets are its own.
        dense: The same learner without ids.
    """

    takes_ids: ClassVar[bool] = True

    layout: RowLayout = field(compare=False)
    place: int
    dense: AdditiveLearner

    @classmethod
    def beside(cls, dense: AdditiveLearner, ids: Crosses, place: int) -> Self:
        """The learner that has `ids` as well."""
        if dense.design.blocks > 2**BLOCK_BITS:
            raise ValueError(
                f"Ids go with at most {2**BLOCK_BITS:,} named actions, and there are "
                f"{dense.design.blocks:,}. Pass the actions as candidates with an id column."
            )
        layout = dense.layout._replace(features=dense.design.width + 2 * len(ids.owners))
        design = replace(dense.design, ids=ids)
        return cls(dense.lesson, layout, (), design, dense.target, dense.columns, place, dense)

    def offsets(self, state: Learned, x: np.ndarray, offered: int, out: np.ndarray) -> None:
        """On the host, write the offsets (n, 2, 5, K) of rows x into `out`, which holds zeros."""
        ids, width = self.design.ids, self.design.width
        assert ids is not None
        dense = state.target.basis.standard(x[:, :width]) if ids.dense else x
        entries = ids.entries(x[:, width:], dense)
        for head, effects in enumerate(_heads(state)):
            if len(effects.shared):
                out[:, head] = effects.offsets(*entries, ids.plan, self.design.blocks, offered)

    def absorbed(self, state: Learned, rows: Rows) -> Sparse:
        """On the host, the effects with some rows that the dense weights have learned."""
        kept, width = np.flatnonzero(rows.weight > 0), self.design.width
        if not (len(kept) and any(len(one.shared) for one in _heads(state))):
            return state.sparse
        block = rows.action * (self.design.blocks > 1)
        kept = kept[block[kept].argsort(kind="stable")]
        x, y, _, weight = pick(rows, kept)
        sample = Sample(x[:, :width], y, block[kept], weight, x[:, -1], x[:, width:-1])
        with one_blas_thread():
            return Sparse(self.design.absorbed(self.fit_of(state), sample))

    def lift(self, state: Learned, x: Array) -> Array:
        """How much (K,) these ids add to each action's mean, beyond what ids do on average."""
        offsets = self._unpacked(x)
        is_common = np.array(Offsets(common=1.0))[:, None]
        usual = (is_common * offsets[..., -1:, :]).reshape(*x.shape[:-1], -1)
        typical = jnp.concatenate([x[..., : self.design.width], usual], axis=-1)
        return self.expected(state, x) - self.expected(state, typical)

    def fit_of(self, state: Learned) -> Fit:
        return super().fit_of(state)._replace(effects=_heads(state))

    def having(self, state: Learned, fit: Fit) -> Learned:
        return super().having(state, fit)._replace(sparse=Sparse(fit.effects))

    def fold_runs(self, state: Learned, data: Data) -> tuple[Learned, Summary | None]:
        fit, data = self.fit_of(pick(to_numpy(state), 0)), of_run(to_numpy(data), 0)
        summary, effects = self.design.fold(fit, *self.read(data))
        return state._replace(sparse=Sparse(effects)), pick(summary, None)

    def read(self, data: Data) -> tuple[Sample, Summary | None]:
        (rows, folded), width = super().read(data), self.design.width
        return rows._replace(x=rows.x[:, :width], ids=rows.x[:, width:]), folded

    def grown(self, old: Learned, new: Learned, rows: Any) -> tuple[Learned, np.ndarray | None]:
        learned, places = super().grown(old, new, rows)
        return learned._replace(sparse=old.sparse), places

    def noise_size(self, state: Learned) -> int:
        return super().noise_size(state) + 2

    def _offsets(self, x: Array, head: int) -> Offsets:
        if x.shape[-1] == self.design.width:
            return Offsets()
        own = self._unpacked(x)[..., self.place, head, :, :]
        return Offsets(*(own if x.ndim == 1 else own[..., 0].T))

    def _drawn(self, x: Array, head: int, noise: Array, is_choice: bool) -> tuple[Any, Any, Any]:
        offsets = self._offsets(x, head)
        drawn = (
            jnp.minimum(offsets.private, DRAWN * offsets.bonus) if is_choice else offsets.private
        )
        shift = offsets.mean + jnp.sqrt(offsets.common) * noise[head - 2]
        if self.is_separate:
            return shift, drawn, offsets.private - drawn
        # The number of candidates varies, so their own noise grows from one number.
        seed = jax.lax.bitcast_convert_type(noise[head - 2], jnp.uint32)
        own = jax.random.normal(jax.random.wrap_key_data(seed, impl="threefry2x32"), (len(x),))
        return shift + jnp.sqrt(drawn) * own, 0.0, offsets.private - drawn

    def _unpacked(self, x: Array) -> Array:
        return x[..., self.design.width :].reshape(*x.shape[:-1], *OFFSETS, -1)


def _heads(state: Learned) -> tuple[Effects, Effects]:
    return (state.sparse or Sparse()).heads
