"""From all rows to the default model's posterior, on the host."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesbandits._backend import pick
from bayesbandits.data.crosses import Crosses
from bayesbandits.data.rows import Summary
from bayesbandits.inference import sites
from bayesbandits.inference.additive import changes
from bayesbandits.inference.additive.alternation import (
    Entries,
    alternate,
    beside,
    residuals,
    settle,
)
from bayesbandits.inference.additive.basis import Basis
from bayesbandits.inference.additive.cells import Cells
from bayesbandits.inference.additive.changes import Record, Track
from bayesbandits.inference.additive.effects import Effects
from bayesbandits.inference.additive.frame import BINARY, GENERAL, HURDLE, Frame, kind_of
from bayesbandits.inference.additive.heads import Guess, Table, fit_amount, fit_chance
from bayesbandits.inference.additive.pooled import Pooled
from bayesbandits.inference.additive.variances import Groups

LOG_ODDS_CEILING = 4.0  # see `Groups.ceiling`
AMOUNTS_DIFFER = 0.3  # what amounts are expected to differ by, for each unit of log odds
ROUGH_ROWS = 4096
PASSES = 4  # of fitting and looking for change in what is left


class Sample(NamedTuple):
    """Rows (n, ...), sorted by block and then by the order of their decisions, with any ids."""

    x: np.ndarray
    y: np.ndarray
    block: np.ndarray
    weight: np.ndarray
    order: np.ndarray
    ids: np.ndarray | None = None


class Heads(NamedTuple):
    """The posterior. A head is None in a model that can never need it.

    Attributes:
        noise: The variance (K,) of an amount about its mean, in the frame's units.
        odds: The odds (K, 4) that each action has changed in each way.
    """

    chance: Any
    amount: Any
    noise: Any
    odds: Any


class Fit(NamedTuple):
    """All that a refit finds. `effects` are the sparse ones of the chance and of the amount."""

    frame: Frame
    heads: Heads
    record: Record
    effects: tuple[Effects, Effects] = (Effects(), Effects())


@dataclass(frozen=True)
class Design:
    """What is fixed about one use of the default model.

    Attributes:
        blocks: K, the number of actions, or of kinds of row.
        leads: Whether block 0 has the shared weights alone, and the others only inform it.
        kind: The likelihood, or None to choose it from the outcomes.
        size: What the expected deviations are multiplied by; the shared weights, by its square.
            So where little is expected, a surprise is first put down to the one action.
        ids: The rows' ids, on which no compiled code depends.
    """

    width: int
    landmarks: int
    blocks: int
    leads: bool = False
    kind: int | None = None
    size: float = 1.0
    ids: Crosses | None = field(default=None, compare=False)

    def start(self) -> Fit:
        """The fit before any data."""
        basis = Basis.blank(self.width, self.landmarks)
        prior = self._prior(self._groups(np.zeros(self.width), False))
        heads = Heads(
            None if self.kind == GENERAL else prior,
            None if self.kind == BINARY else prior,
            np.ones(self.blocks),
            np.zeros((self.blocks, 4)),
        )
        kind = GENERAL if self.kind is None else self.kind
        return Fit(Frame.blank(basis, kind), heads, Record.blank(self.blocks))

    def rough(self, old: Fit, rows: Sample, folded: Summary | None, unit: Any = None) -> Fit:
        """A start for `refit` that depends on the rows alone, and on no earlier posterior."""
        start = self.start()
        if folded is not None:  # it is tied to the frame, and to the record of what it holds
            effects: Any = tuple(one.only_folded() for one in old.effects)
            return old._replace(heads=start.heads, effects=effects)
        some = pick(rows, slice(None, None, -(-len(rows.y) // ROUGH_ROWS)))
        fit = self.refit(start, some._replace(order=0 * some.order, ids=None), None, unit)
        return fit._replace(record=start.record._replace(log=old.record.log))

    def refit(self, old: Fit, rows: Sample, folded: Summary | None, unit: Any = None) -> Fit:
        """The fit to `rows` and `folded`. With a `unit`, amounts are expected near 0 in those."""
        frame, columns, spread = self._frame(old, rows, folded, unit)
        record, heads = old.record.as_of(rows.order), old.heads
        varies = np.ptp(1.0 * (rows.y != 0)) > 0  # or else there is no chance to explain
        groups = self._head_groups(frame, columns, spread, varies or folded is not None)
        effects = self._carried(old, frame, folded, varies)
        solvers = [
            part and part.solver(one, [one.folded], [one.settled, one.recent])
            for part, one in zip(self._entries(frame, rows), effects, strict=True)
        ]
        for solver, expected in zip(solvers, groups, strict=True):
            if solver:
                solver.expect(expected)
        guess = self._guess(old, frame, record, rows, solvers[0]) if frame.has_chance else None
        phi = frame.basis.of_rows(rows.x)

        def chance_under(table: Table, _: None) -> tuple[Pooled, None]:
            nonlocal guess, heads
            guess = guess or Guess(table.sites_under(heads.chance), table.means(heads.chance))
            pooled, guess = fit_chance(table, groups[0], heads.chance, guess)
            heads, guess = heads._replace(chance=pooled), None if solvers[0] else guess
            return pooled, None

        def amount_under(table: Table, noise: np.ndarray) -> tuple[Pooled, np.ndarray]:
            nonlocal heads
            pooled, noise = fit_amount(table, groups[1], heads.amount, noise)
            heads = heads._replace(amount=pooled, noise=noise)
            return pooled, noise

        for _ in range(PASSES):
            chance, amount = self.tables(frame, record, rows, phi, folded)
            tracks = []
            if frame.has_chance:
                chance, pooled, _ = alternate(chance, solvers[0], chance_under, None)
                mean = sites.chance(chance.means(pooled), chance.variances(pooled) + chance.blur)
                tracks.append(Track(rows.order, chance.y, mean, rows.weight, rows.block, None))
            if frame.has_amount:
                amount, pooled, noise = alternate(amount, solvers[1], amount_under, heads.noise)
                own, noise = frame.is_amount(rows.y), noise + np.mean(amount.blur)
                order, weight, block = rows.order[own], rows.weight[own], rows.block[own]
                tracks.append(Track(order, amount.y, amount.means(pooled), weight, block, noise))
            found = changes.with_drift(record, tracks[0]) if self.kind is None else record
            if found.agrees_with(record):  # under a wrong level, each action would be blamed
                found = changes.with_steps(record, tracks, rows.y)
            if found.agrees_with(record):
                break
            fitted, record = record, found
        else:
            record = fitted
        odds = changes.odds(tracks[0], record.since)
        fitted_effects: Any = tuple(
            solver.result(one, table.weight) if solver else one.only_folded()
            for solver, one, table in zip(solvers, effects, (chance, amount), strict=True)
        )
        return Fit(frame, heads._replace(odds=odds), record._replace(log=found.log), fitted_effects)

    def absorbed(self, fit: Fit, rows: Sample) -> tuple[Effects, Effects]:
        """The effects with a few more rows, given the dense weights."""
        found: Any = list(fit.effects)
        for head, table, part, pooled, noise in self._parts(fit, rows, None):
            if part and (solver := part.solver(found[head], found[head].tables)):
                solver.sweep(residuals(table, pooled, noise, 0 * table.y))
                found[head] = found[head].adding(solver.cells, table.weight @ solver.precision)
        return tuple(found)

    def settled(self, fit: Fit, rows: Sample, folded: Summary | None) -> list[Table]:
        """The `tables` of some of the fitted rows, with their effects in the known part."""
        tables = list(
            self.tables(fit.frame, fit.record, rows, fit.frame.basis.of_rows(rows.x), folded)
        )
        for head, table, part, pooled, noise in self._parts(fit, rows, folded) if self.ids else ():
            if solver := part and part.solver(fit.effects[head], fit.effects[head].tables):
                solver.leave_out(residuals(table, pooled, noise, table.variances(pooled)))
                tables[head] = beside(table, solver)
        return tables

    def tables(
        self, frame: Frame, record: Record, rows: Sample, phi: np.ndarray, folded: Summary | None
    ) -> tuple[Table, Table]:
        """The rows as the chance and the amount see them. Those from before a change weigh 0."""
        weight = rows.weight * (rows.order >= record.since[rows.block])
        level, blocks, size = record.level_at(rows.order), np.arange(self.blocks + 1), phi.shape[1]
        parts: list[Any] = [None, None]
        if folded is not None:
            whole = Summary(*((part.T * record.keeps_past).T for part in folded))
            parts = [_part(whole, span) for span in (slice(size), slice(size, None))]
        bounds, own = np.searchsorted(rows.block, blocks), frame.is_amount(rows.y)
        chance = Table(phi, 1.0 * (rows.y != 0), weight, level, bounds, parts[0])
        own = slice(None) if own.all() else own
        bounds, level = np.searchsorted(rows.block[own], blocks), level * (frame.kind == GENERAL)
        y = frame.standard(rows.y[own])
        return chance, Table(phi[own], y, weight[own], level[own], bounds, parts[1])

    def fold(self, fit: Fit, rows: Sample, folded: Summary | None) -> tuple[Summary, Any]:
        """Each block's summary with `rows` added, and the effects with those rows folded too.

        A summary has the chance's coordinates, then the amount's.
        """
        effects, size, tables, solvers = _aged(fit, folded), fit.frame.basis.size, [], []
        for head, table, part, pooled, noise in self._parts(fit, rows, folded):
            solvers.append(part and part.solver(effects[head], [effects[head].folded]))
            tables.append(settle(table, solvers[-1], pooled, noise))
        chance, amount = tables
        whole = amount.summary(sharp := amount.sharpness(fit.heads.noise), sharp * amount.y)
        information = np.zeros((self.blocks, 2 * size, 2 * size))
        score, weight = np.zeros((self.blocks, 2 * size)), whole.weight
        information[:, size:, size:], score[:, size:] = whole[:2]
        if fit.frame.has_chance:
            site = chance.sites_under(fit.heads.chance)
            summary = chance.summary(*(chance.weight * part for part in site))
            information[:, :size, :size], score[:, :size] = summary[:2]
            weight = np.bincount(rows.block, chance.weight, self.blocks)
            weight += 0 if folded is None else folded.weight * fit.record.keeps_past
        effects = tuple(
            one.folding(solver.cells if solver else Cells.none(), weight.sum())
            for one, solver in zip(effects, solvers, strict=True)
        )
        return Summary(information, score, whole.constant, weight), effects

    def _parts(self, fit: Fit, rows: Sample, folded: Summary | None) -> Iterator[tuple[Any, ...]]:
        """For each head: its number, its table, its `Entries`, its posterior and its noise."""
        frame, heads = fit.frame, fit.heads
        tables = self.tables(frame, fit.record, rows, frame.basis.of_rows(rows.x), folded)
        parts = self._entries(frame, rows)
        return zip((0, 1), tables, parts, heads[:2], (None, heads.noise), strict=True)

    def _entries(self, frame: Frame, rows: Sample) -> tuple[Entries | None, Entries | None]:
        """Those of the chance's rows and of the amount's; None without ids or without that head."""
        if self.ids is None or rows.ids is None:
            return None, None
        dense = frame.basis.standard(rows.x) if self.ids.dense else rows.x
        entries = Entries(*self.ids.entries(rows.ids, dense), rows.block)
        amount = pick(entries, frame.is_amount(rows.y)) if frame.has_amount else None
        return entries if frame.has_chance else None, amount

    def _carried(
        self, old: Fit, frame: Frame, folded: Summary | None, varies: bool
    ) -> tuple[Effects, Effects]:
        """The old effects in the new frame, with a variance for every group of ids."""
        if self.ids is None:
            return old.effects
        chance, amount = _aged(old, folded)
        if frame.kind != old.frame.kind:
            chance, amount = (chance if old.frame.has_chance else Effects()), Effects()
        amount = amount.in_units(old.frame.unit / frame.unit).with_groups(self.ids.groups)
        amount = amount if frame.has_amount else Effects()
        is_used = frame.has_chance and (varies or len(chance.folded.key))
        return chance.with_groups(self.ids.groups) if is_used else Effects(), amount

    def _head_groups(
        self, frame: Frame, columns: np.ndarray, spread: float, varies: bool
    ) -> tuple[Groups, Groups]:
        size = 1.0
        if frame.kind == HURDLE:
            size = min(AMOUNTS_DIFFER * abs(frame.origin) / (spread * frame.unit), 1.0)
        chance = self._groups(columns * varies, varies)._replace(ceiling=LOG_ODDS_CEILING)
        return chance, self._groups(columns, True, spread, size)

    def _guess(self, old: Fit, frame: Frame, record: Record, rows: Sample, solver: Any) -> Guess:
        """Where the old posterior would start expectation propagation."""
        phi = old.frame.basis.of_rows(rows.x)
        phi *= old.frame.has_chance
        table = beside(self.tables(frame, record, rows, phi, None)[0], solver)
        return Guess(table.sites_under(old.heads.chance), table.means(old.heads.chance))

    def _frame(
        self, old: Fit, rows: Sample, folded: Summary | None, unit: Any
    ) -> tuple[Frame, np.ndarray, float]:
        """The frame, each column's unit variance (d,), and the spread of amounts in its units.

        A summary is tied to its coordinates, so once there is one the priors move in their place.
        """
        is_folded = folded is not None
        kind = kind_of(rows.y, rows.weight) if self.kind is None else self.kind
        if is_folded and kind != old.frame.kind:
            kind = GENERAL if old.frame.kind == GENERAL else HURDLE
        basis = old.frame.basis.scaled(rows.x, rows.weight)
        now = frame = old.frame.for_outcomes(rows.y, rows.weight, kind)
        if unit is not None:
            frame = frame._replace(origin=np.float64(0), unit=np.float64(unit))
            now = frame
        u = basis.standard(rows.x)
        load = rows.weight @ u**2 / rows.weight.sum()
        columns = ((np.ptp(u, axis=0) > 0) | is_folded) / max(load.sum(), 1.0)
        if folded is not None:
            spread = basis.spread / old.frame.basis.spread
            apart = _distance(folded, old.frame, old.frame.basis.standard(basis.center))
            columns /= (
                np.where((np.ptp(u, axis=0) > 0) | (apart <= 1e-7 * spread), spread, apart) ** 2
            )
            basis = old.frame.basis._replace(low=basis.low, high=basis.high)
            frame = frame._replace(origin=old.frame.origin, unit=old.frame.unit)
        else:
            basis = basis.smoothed(rows.x, self._relevance(old))
        return frame._replace(basis=basis), columns, now.unit / frame.unit

    def _relevance(self, old: Fit) -> np.ndarray:
        """How much each column (d,) counts in the smooth term: more where it has had an effect."""
        pooled = old.heads.chance if old.frame.has_chance else old.heads.amount
        effect = (pooled.shared + pooled.own[-1])[1 : 1 + self.width]
        return 1 + effect * len(effect) / (effect.sum() + 1e-300)

    def _groups(
        self, columns: np.ndarray, bends: Any, unit: float = 1.0, size: float = 1.0
    ) -> Groups:
        deviates = np.arange(self.blocks) >= self.leads
        bends = bool(bends and columns.any())
        return Groups(
            columns, self.landmarks, bends, deviates, unit, size * self.size, self.size**2
        )

    def _prior(self, groups: Groups) -> Pooled:
        shared, own = groups.expected()
        return Pooled.prior(shared, np.outer(groups.deviates, own))


def _aged(fit: Fit, folded: Summary | None) -> Any:
    weight = 0.0 if folded is None else folded.weight.sum()
    return tuple(one.aged(weight, fit.record.since < 0) for one in fit.effects)


def _distance(folded: Summary, frame: Frame, center: np.ndarray) -> np.ndarray:
    """How far (d,) the folded rows' u lie from `center`, as a root mean square."""
    first = 0 if frame.has_chance else frame.basis.size
    span = slice(first, first + 1 + len(center))
    moments = folded.information[:, span, span].sum(0)
    moments /= moments[0, 0] + 1e-300
    return np.sqrt(np.maximum(np.diag(moments)[1:] - 2 * moments[0, 1:] * center + center**2, 0))


def _part(whole: Summary, span: slice) -> Summary:
    """One head's part of a summary. An amount's weight is the information on its level."""
    information = whole.information[:, span, span]
    return Summary(information, whole.score[:, span], whole.constant, information[:, 0, 0])
