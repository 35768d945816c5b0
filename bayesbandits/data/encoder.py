"""From input columns to the features that the models see: one-hot, indicators and products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesbandits.data.columns import Column, Columns
from bayesbandits.data.messages import listed
from bayesbandits.data.space import Space

MAX_DERIVED_FEATURES = 5_000
VALUE, GAP = -1, -2
# A column whose first value is this large enters products less that value. The product of an item
# column and a Unix time would otherwise be a copy of the item column, and personalise nothing.
LARGE_OFFSET = 1000.0

# (input column, what of it): its value, whether it is missing, or whether it has this code.
Factor = tuple[int, int]
# A feature is one factor, or the product of an item's and the context's.
Term = tuple[Factor, ...]


class _Plan(NamedTuple):
    source: np.ndarray
    code: np.ndarray
    is_value: np.ndarray
    fill: np.ndarray | None
    products: np.ndarray
    left: np.ndarray
    right: np.ndarray
    origin: np.ndarray


@dataclass(frozen=True, eq=False)
class Encoder:
    """The features of a problem. New ones are only ever appended, so weights keep their place.

    Attributes:
        context: The context's columns.
        items: The candidates' columns; none with named actions.
        interactions: Whether to multiply every item column by every context column, or the
            (item column, context column) pairs to multiply.
        terms: The features in order. Input columns are numbered items first.
    """

    context: Columns
    items: Columns
    interactions: bool | Sequence[Sequence[str]] = True
    terms: tuple[Term, ...] = ()

    def updated(self, context: Columns, items: Columns) -> "Encoder":
        """The encoder for columns that may have gained levels or gaps."""
        if context is self.context and items is self.items:
            return self
        encoder = replace(self, context=context, items=items)
        if self.context.columns is None:
            encoder._check_declared_names()
        return replace(encoder, terms=tuple(dict.fromkeys((*self.terms, *encoder._all_terms()))))

    def features(self, context: np.ndarray, items: np.ndarray | None = None) -> np.ndarray:
        """Features (..., d) of contexts (..., p), or of items (..., q) each in its context."""
        if items is None:
            raw = context
        elif context.shape[-1] == 0:
            raw = items
        else:
            q = items.shape[-1]
            raw = np.empty((*items.shape[:-1], q + context.shape[-1]))
            raw[..., :q], raw[..., q:] = items, context
        if (plan := self._plan) is None:
            return raw
        x = raw.take(plan.source, axis=-1)
        if plan.fill is None:
            x = np.where(plan.is_value, x, x == plan.code)
        else:
            x = np.where(np.isnan(x), plan.fill, np.where(plan.is_value, x, x == plan.code))
        if len(plan.products):
            moved = x - plan.origin
            x[..., plan.products] = moved.take(plan.left, -1) * moved.take(plan.right, -1)
        return x

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """The item columns, then the context's, which are prefixed where a name is in both."""
        context = [
            replace(column, name=f"context.{column.name}")
            if column.name in self.items.names
            else column
            for column in self.context.columns or ()
        ]
        return (*(self.items.columns or ()), *context)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The features' names, such as age, plan=pro, age=<missing> and price:age."""
        return tuple(":".join(map(self._factor_name, term)) for term in self.terms)

    @cached_property
    def in_use(self) -> tuple[bool, ...]:
        """False for each feature that is held spare for a category not yet seen."""
        return tuple(
            all(code < len(self.inputs[j].levels or ()) for j, code in term) for term in self.terms
        )

    def space(self, n_actions: int | None) -> Space:
        """These features as the policies know them."""
        place = {term: i for i, term in enumerate(self.terms)}
        categories = tuple(
            (column.name, tuple(place[((j, code),)] for code in range(column.reserved)))
            for j, column in enumerate(self.inputs)
            if column.levels is not None
        )
        return Space(self.names, n_actions, categories)

    @cached_property
    def _plan(self) -> _Plan | None:
        """Index arrays that compute all the terms at once; None where features are the inputs."""
        if self.terms == tuple(((j, VALUE),) for j in range(len(self.inputs))):
            return None
        source, code = np.array([term[0] for term in self.terms], dtype=int).T
        first = np.array([self.inputs[j].fill for j in source])
        has_gaps = any(column.gaps for column in self.inputs)
        fill = np.where(code == GAP, 1.0, first) if has_gaps else None
        origin = np.where((code == VALUE) & (np.abs(first) >= LARGE_OFFSET), first, 0.0)
        place = {term[0]: i for i, term in enumerate(self.terms) if len(term) == 1}
        products = [(i, place[t[0]], place[t[1]]) for i, t in enumerate(self.terms) if len(t) == 2]
        at, left, right = np.array(products, dtype=int).reshape(-1, 3).T
        # An indicator's code must equal no number: it is set from `fill` where the value is NaN.
        level = np.where(code < 0, np.nan, code)
        return _Plan(source, level, code == VALUE, fill, at, left, right, origin)

    def _all_terms(self) -> list[Term]:
        factors = [[(j, code) for code in _codes(column)] for j, column in enumerate(self.inputs)]
        pairs = self._pairs()
        count = sum(map(len, factors)) + sum(len(factors[i]) * len(factors[j]) for i, j in pairs)
        if count - len(factors) > MAX_DERIVED_FEATURES:
            raise ValueError(
                f"Categories and item × context products would make {count:,} features; at most "
                f"{MAX_DERIVED_FEATURES:,} can be derived. Lower max_categories, or pass "
                "interactions=[(item column, context column), ...] or interactions=False."
            )
        terms: list[Term] = [(factor,) for group in factors for factor in group]
        return terms + [(a, b) for i, j in pairs for a in factors[i] for b in factors[j]]

    def _pairs(self) -> list[tuple[int, int]]:
        items, context = self.items.names, self.context.names
        q = len(items)
        if isinstance(self.interactions, bool):
            every = ((i, q + j) for i in range(q) for j in range(len(context)))
            return list(every) if self.interactions else []
        for item, user in self.interactions:
            if item not in items or user not in context:
                raise ValueError(
                    f"interactions names {(item, user)}, which must be a column of the candidates, "
                    f"{listed(items)}, then one of the context, {listed(context)}."
                )
        return [(items.index(item), q + context.index(user)) for item, user in self.interactions]

    def _check_declared_names(self) -> None:
        rules, names = self.context.rules, self.items.names + self.context.names
        may_miss = () if isinstance(rules.allow_missing, bool) else rules.allow_missing
        for argument, declared in [("categorical", rules.categorical), ("allow_missing", may_miss)]:
            if unknown := [name for name in declared if name not in names]:
                raise ValueError(
                    f"{argument} names {listed(unknown)}, but the columns are {listed(names)}."
                )

    def _factor_name(self, factor: Factor) -> str:
        column, code = self.inputs[factor[0]], factor[1]
        if code == VALUE:
            return column.name
        levels = column.levels or ()
        if code >= len(levels):
            return f"{column.name}=<spare {code}>"
        return (
            f"{column.name}={'<missing>' if code == GAP or levels[code] is None else levels[code]}"
        )


def _codes(column: Column) -> Sequence[int]:
    if column.levels is not None:
        return range(column.reserved)
    return (VALUE, GAP) if column.gaps else (VALUE,)
