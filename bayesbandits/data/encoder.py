"""From input columns to the features that the models see: one-hot, indicators and products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.column import Column, Rules
from bayesbandits.data.columns import LARGE_OFFSET, Columns
from bayesbandits.data.crosses import Crosses
from bayesbandits.data.ids import MISSING
from bayesbandits.data.messages import listed
from bayesbandits.data.space import Space

MAX_DERIVED_FEATURES = 5_000
MOST_SPARE = 64  # features that are added beyond those needed, so that widths change seldom
VALUE, GAP = -1, -2

# (input column, what of it): its value, its indicator, or whether it has this code. The indicator
# says that the value is missing; in a column that was added later, that it is known.
Factor = tuple[int, int]
# A feature is one factor, the product of an item's and the context's, or none: a spare 0.
Term = tuple[Factor, ...]


class _Plan(NamedTuple):
    """Arrays (d,) that compute all features at once; the last three are over the products."""

    source: np.ndarray
    code: np.ndarray
    is_value: np.ndarray
    shift: np.ndarray
    is_known: np.ndarray
    if_missing: np.ndarray | None
    origin: np.ndarray
    products: np.ndarray
    left: np.ndarray
    right: np.ndarray

    def multiplied(self, x: np.ndarray) -> np.ndarray:
        """`x`, with its products worked out in place from its other features."""
        if len(self.products):
            moved = x - self.origin
            x[..., self.products] = moved.take(self.left, -1) * moved.take(self.right, -1)
        return x


@dataclass(frozen=True, eq=False)
class Encoder:
    """The features of a problem. None moves, so weights keep their place, until one turns to ids.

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

    @classmethod
    def blank(
        cls,
        rules: Rules,
        interactions: bool | Sequence[Sequence[str]] = True,
        takes_ids: bool = False,
    ) -> "Encoder":
        """An encoder that has seen no data."""
        context = Columns(rules, takes_ids=takes_ids)
        return cls(context, replace(context), interactions)

    def updated(self, context: Columns, items: Columns | None = None) -> "Encoder":
        """The encoder for columns that may have gained levels or gaps. None: no items."""
        if items is None:
            items = replace(self.items, columns=()) if self.items.columns is None else self.items
        if context is self.context and items is self.items:
            return self
        encoder = replace(self, context=context, items=items)
        if self.context.columns is None:
            encoder._check_declared_names()
            if items.columns and all(column.levels is None for column in encoder.inputs):
                context, items = (replace(side, takes_ids=False) for side in (context, items))
                encoder = replace(self, context=context, items=items)
            return replace(encoder, terms=tuple(encoder.needed_terms()))
        if list(map(_codes, encoder.inputs)) == list(map(_codes, self.inputs)):
            return encoder
        terms = [tuple(map(encoder._retyped, term)) for term in self.terms]
        terms = [t if all(_codes(encoder.inputs[j]) for j, _ in t) else () for t in terms]
        if 2 * len(needed := encoder.needed_terms()) <= len(terms):
            return replace(encoder, terms=tuple(needed))
        present, spare = set(terms), [i for i, term in enumerate(terms) if not term]
        new = [term for term in needed if term not in present]
        for i, term in zip(spare, new, strict=False):
            terms[i] = term
        if len(new) > len(spare):
            terms += new[len(spare) :]
            terms += [()] * min(len(terms) // 2, MOST_SPARE)
        return replace(encoder, terms=tuple(terms))

    def with_fixed_centres(self) -> "Encoder":
        """This encoder, with features whose meaning no longer follows the data."""
        if not self.may_move:
            return self
        return self.updated(self.context.with_fixed_centres(), self.items.with_fixed_centres())

    def keeps(self, old: "Encoder") -> bool:
        """Whether every feature of an earlier encoder is where it was."""
        pairs = zip(old.terms, self.terms, strict=False)
        stay = (not was or tuple(map(self._retyped, was)) == now for was, now in pairs)
        return len(self.terms) >= len(old.terms) and all(stay)

    def carrying(self, old: "Encoder") -> Callable[[np.ndarray], np.ndarray]:
        """The map from the `rows` of an earlier encoder to this one's. What is new was 0."""
        width, was = len(self.terms), len(old.terms)
        place = {tuple(map(self._retyped, term)): i for i, term in enumerate(old.terms) if term}
        moves = [(i, place[term]) for i, term in enumerate(self.terms) if term in place]
        firsts, slots = np.cumsum([0, *(column.slots for column in self.inputs)]), len(self._owners)
        for slot, j in enumerate(old._owners):
            new = width + firsts[j] + slot - old._owners.index(j)
            moves += [(new, was + slot), (new + slots, was + slot + len(old._owners))]
        to, source = np.array(moves, dtype=int).reshape(-1, 2).T
        turned = [
            (i, width + firsts[j], self._key(j, code))
            for ((j, code), *crossed), i in place.items()
            if not (crossed or _codes(self.inputs[j])) and code < len(self.inputs[j].levels or ())
        ]

        def change(x: np.ndarray) -> np.ndarray:
            new = np.zeros((*x.shape[:-1], width + 2 * slots))
            held = source < x.shape[-1]
            new[..., to[held]] = x[..., source[held]]
            for i, slot, key in turned:
                new[..., slot] += key * x[..., i]
                new[..., slot + slots] += x[..., i]
            return new

        return change

    def recentring(self, old: "Encoder") -> Callable[[np.ndarray], np.ndarray] | None:
        """The map from features under `old`'s centres to these; None if they are the same."""
        pairs = zip(self.inputs, old.inputs, strict=False)
        moved = {
            j: new.centre - was.centre
            for j, (new, was) in enumerate(pairs)
            if new.centre != was.centre and (was.gaps or _origin(new) != _origin(was))
        }
        if not moved or (plan := self._plan) is None or not (old.has_gaps or len(plan.products)):
            return None
        place = {term: i for i, term in enumerate(self.terms)}

        def change(x: np.ndarray) -> np.ndarray:
            x = np.array(x)
            for j, step in moved.items():
                if self.inputs[j].gaps:
                    step = -step if self.inputs[j].is_added else step
                    x[..., place[((j, VALUE),)]] += step * x[..., place[((j, GAP),)]]
            plan.multiplied(x[..., : len(self.terms)])
            return x

        return change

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
            return raw if self.terms else raw[..., :0]
        x = raw.take(plan.source, axis=-1)
        if plan.if_missing is None:
            return plan.multiplied(np.where(plan.is_value, x, x == plan.code))
        known = np.where(plan.is_value, x - plan.shift, (x == plan.code) | plan.is_known)
        return plan.multiplied(np.where(np.isnan(x), plan.if_missing, known))

    def rows(
        self, context: np.ndarray, items: np.ndarray | None, unlisted: Any, unlisted_items: Any
    ) -> np.ndarray:
        """`features` followed by the keys and then the values of the ids, if there are any."""
        x = self.features(context, items)
        if not self._owners:
            return x
        found = self.context.id_slots.filled(context, unlisted)
        if items is not None:
            is_shared = unlisted_items is not None and unlisted_items.ndim < items.ndim
            sides = (
                self.items.id_slots.filled(items[0] if is_shared else items, unlisted_items),
                found,
            )
            each = [np.broadcast_to(side, (*x.shape[:-1], *side.shape[-2:])) for side in sides]
            found = np.concatenate(each, axis=-1)
        return np.concatenate([x, found.reshape(*x.shape[:-1], 2 * len(self._owners))], axis=-1)

    @property
    def width(self) -> int:
        """The length of one of `rows`."""
        return len(self.terms) + 2 * len(self._owners)

    @cached_property
    def _owners(self) -> tuple[int, ...]:
        return tuple(j for j, column in enumerate(self.inputs) for _ in range(column.slots))

    @cached_property
    def crosses(self) -> Crosses | None:
        """The ids of its rows; None if it takes none."""
        if not self.context.takes_ids:
            return None
        pairs = tuple(p for p in self._pairs() if any(self.inputs[j].slots for j in p))
        crossed = {j for i, k in pairs for j, other in ((i, k), (k, i)) if self.inputs[other].slots}
        used = zip(self.terms, self.in_use, strict=True)
        dense = ((i, t[0][0]) for i, (t, is_used) in enumerate(used) if is_used and len(t) == 1)
        dense_crossed = tuple((i, j) for i, j in dense if j in crossed)
        return Crosses(self._owners, dense_crossed, pairs, len(self.items.names), len(self.inputs))

    def known_ids(self, j: int) -> dict[int, Any]:
        """Text by key, in which to look for the ids of an input column."""
        levels = enumerate(self.inputs[j].levels or ())
        listed = {self._key(j, code): MISSING if level is None else level for code, level in levels}
        return self.context.known_ids | listed

    def _key(self, j: int, code: int) -> int:
        side = self.items if j < len(self.items.names) else self.context
        return side.key((*(self.items.columns or ()), *(self.context.columns or ()))[j], code)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any column has been read as NaN."""
        return any(column.gaps for column in self.inputs)

    @cached_property
    def may_move(self) -> bool:
        """Whether new data could still change what a feature means."""
        return self.context.may_move or self.items.may_move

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
        named = (":".join(map(self._factor_name, term)) for term in self.terms)
        return tuple(name or f"<spare {i}>" for i, name in enumerate(named))

    @cached_property
    def in_use(self) -> tuple[bool, ...]:
        """False for each feature that is held spare."""
        return tuple(
            bool(term) and all(code < len(self.inputs[j].levels or ()) for j, code in term)
            for term in self.terms
        )

    def space(self, n_actions: int | None) -> Space:
        """These features as the policies know them."""
        if not self.context.takes_ids and (bags := [c.name for c in self.inputs if c.has_bags]):
            raise ValueError(
                f"Column {bags[0]!r} holds lists of tokens or sparse rows, which only an agent's "
                "default models take. Use bb.CompTS() or bb.CompUCB() without naming a model, or "
                "turn the column into numbers."
            )
        place = {term: i for i, term in enumerate(self.terms)}
        categories = tuple(
            (column.name, tuple(place[((j, code),)] for code in range(column.reserved)))
            for j, column in enumerate(self.inputs)
            if column.levels is not None
        )
        return Space(self.names, n_actions, categories, self.crosses)

    @cached_property
    def _plan(self) -> _Plan | None:
        """Index arrays that compute all the terms at once; None where features are the inputs."""
        if self.terms in ((), tuple(((j, VALUE),) for j in range(len(self.inputs)))):
            return None
        spare = (0, -3)  # a code that no value has
        source, code = np.array([term[0] if term else spare for term in self.terms], dtype=int).T
        traits = [
            (c.centre, c.is_added, _origin(c), (c.codes or {}).get(None, np.nan))
            for c in self.inputs
        ]
        centre, added, origin, blank_code = np.array(traits)[source].T
        is_value, is_gap = code == VALUE, code == GAP
        if_missing = (1 - added) * np.where(is_value, centre, is_gap | (code == blank_code))
        place = {term[0]: i for i, term in enumerate(self.terms) if len(term) == 1}
        products = [(i, place[t[0]], place[t[1]]) for i, t in enumerate(self.terms) if len(t) == 2]
        return _Plan(
            source,
            np.where(code < 0, np.nan, code),
            is_value,
            added * centre,
            is_gap & (added > 0),
            if_missing if self.has_gaps else None,
            is_value * origin,
            *np.array(products, dtype=int).reshape(-1, 3).T,
        )

    def _retyped(self, factor: Factor) -> Factor:
        """A column of blanks that turns out to hold text hands its features to its first codes."""
        j, code = factor
        return factor if code >= 0 or self.inputs[j].levels is None else (j, int(code == VALUE))

    def needed_terms(self) -> list[Term]:
        """The features that the columns call for."""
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
        if code == GAP and column.is_added:
            return f"{column.name}=<known>"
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


def _origin(column: Column) -> float:
    """What is taken from a column's values before they enter products."""
    return column.centre if abs(column.centre) >= LARGE_OFFSET and not column.is_added else 0.0
