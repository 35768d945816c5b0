"""The encoder and the ledger as JSON and flat arrays, and back again with checks."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from bayesbandits.agent.ledger import rules
from bayesbandits.agent.ledger.store import NUMBERS, Ledger
from bayesbandits.agent.slots import STEPS, SlotEncoder, places_of
from bayesbandits.data import ids
from bayesbandits.data.actions import NOT_GIVEN, Actions, as_labels
from bayesbandits.data.cells import unpadded
from bayesbandits.data.column import Column
from bayesbandits.data.columns import Columns
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.menus import Menu
from bayesbandits.data.tables import objects

Arrays = dict[str, np.ndarray]

_TOTALS = ("stream", "serial", "finished", "finished_bytes")
_SPARSE = ("ids", "reasons", "events", "unlisted")  # columns that are None in most rows, or in all


def require(condition: Any, what: str) -> None:
    """Refuse a file whose parts do not fit together."""
    if not condition:
        raise ValueError(f"{what} are not valid")


def pack_encoder(encoder: Encoder) -> dict[str, Any] | None:
    """None for an encoder that has seen no data."""
    if encoder.context.columns is None:
        return None
    context, items = (
        list(map(astuple, side.columns or ())) for side in (encoder.context, encoder.items)
    )
    ids = encoder.context.takes_ids and list(encoder.context.known_ids.items())
    slots = {"slots": places} if (places := places_of(encoder)) else {}
    return {"context": context, "items": items, "terms": encoder.terms, "ids": ids, **slots}


def unpack_encoder(meta: Mapping[str, Any] | None, blank: Encoder) -> Encoder:
    """The inverse of `pack_encoder`, from an encoder that has seen no data."""
    if meta is None:
        return blank
    terms = tuple(tuple((int(j), int(code)) for j, code in term) for term in meta["terms"])
    names, takes_ids = dict(meta["ids"] or ()), meta["ids"] is not False
    require(_are_levels(names.values()), "the names of ids")
    require(blank.context.takes_ids or not takes_ids, "the models, which must take ids,")
    start = replace(blank.context, takes_ids=takes_ids, known_ids=names)
    context, items = (
        replace(start, columns=tuple(_column(len(terms), *row) for row in meta[side]))
        for side in ("context", "items")
    )
    encoder = replace(blank, context=context, items=items, terms=terms)
    require(sorted(filter(None, terms)) == sorted(encoder.needed_terms()), "the features")
    if not (places := list(map(int, meta.get("slots", ())))):
        return encoder
    spare = [i for i, term in enumerate(terms) if not term and i in places]
    require(places == spare and len(places) <= len(STEPS), "the slots")
    return SlotEncoder.around(encoder, terms, places)


def pack_ledger(ledger: Ledger, named: bool) -> tuple[dict[str, Any], Arrays]:
    """The columns of a ledger from `Ledger.copy`, with each distinct menu once."""
    is_pending = ledger.feedback["status"] == rules.PENDING
    ledger.places[is_pending] = ledger.offsets[is_pending] = 0
    arrays = {"contexts": ledger.contexts} | _number_columns(ledger)
    meta = {name: getattr(ledger, name) for name in _TOTALS} | {"delays": ledger.delays}
    for name in _SPARSE:
        cells = getattr(ledger, name).tolist()
        arrays[name] = np.fromiter((cell is not None for cell in cells), bool, len(cells))
        meta[name] = [_listed(cell) for cell in cells if cell is not None]
    keys = [menu.allowed.tobytes() if named else id(menu) for menu in ledger.menus]
    menus = dict(zip(keys, ledger.menus, strict=True))
    arrays["menu"] = np.fromiter(
        map({key: i for i, key in enumerate(menus)}.__getitem__, keys), np.int64
    )
    arrays["menus/size"] = np.array([len(menu.allowed) for menu in menus.values()], np.int64)
    arrays["menus/allowed"] = np.concatenate(
        [np.empty(0, bool), *(m.allowed for m in menus.values())]
    )
    if not named and menus:
        arrays["menus/items"] = np.concatenate([menu.items for menu in menus.values()])
        meta["menus"] = [
            [None if type(m.labels) is range else m.labels, _listed(m.unlisted), m.has_outside]
            for m in menus.values()
        ]
    return meta, arrays


def unpack_ledger(
    meta: Mapping[str, Any],
    arrays: Arrays,
    ledger: Ledger,
    encoder: Encoder,
    actions: Actions | None,
) -> None:
    """Fill an empty ledger with what `pack_ledger` gave."""
    for name in _TOTALS:
        require(0 <= int(meta[name]) < 2 ** (48 if name == "stream" else 60), "the totals")
        setattr(ledger, name, int(meta[name]))
    ledger.delays, n = (float(meta["delays"][0]), float(meta["delays"][1])), len(arrays["serials"])
    width = len(encoder.context.names)
    ledger.compact(n, width)
    ledger.count = n
    for name, column in _number_columns(ledger).items():
        require(arrays[name].shape == (n,) and arrays[name].dtype == column.dtype, f"the {name}")
        column[:] = arrays[name]
    if not n:
        return
    ledger.contexts[:n] = _checked_rows(arrays["contexts"], n, encoder.context)
    readers = {
        "ids": _text,
        "reasons": _text,
        "events": lambda events: {name: float(reward) for name, reward in events.items()},
        "unlisted": lambda cells: _unlisted([cells], 1, width)[0],
    }
    for name, read in readers.items():
        require(arrays[name].dtype == bool and arrays[name].sum() == len(meta[name]), f"the {name}")
        getattr(ledger, name)[:n][arrays[name]] = objects(list(map(read, meta[name])))
    own = zip(map(unpadded, meta["ids"]), arrays["serials"][arrays["ids"]].tolist(), strict=True)
    ledger.by_id = dict(own)
    require(arrays["menu"].shape == (n,) and arrays["menu"].min() >= 0, "the menus")
    ledger.menus[:n] = _menus(meta, arrays, encoder, actions)[arrays["menu"]]

    made, feedback = ledger.read(np.arange(n))
    serials, sizes = arrays["serials"], arrays["menus/size"][arrays["menu"]]
    require((np.diff(serials, prepend=-1, append=ledger.serial) > 0).all(), "the serials")
    require(((made.action >= 0) & (made.action < sizes)).all(), "the actions proposed")
    most = sizes if actions is None else len(actions.labels)
    require(((feedback.taken >= NOT_GIVEN) & (feedback.taken < most)).all(), "the actions taken")
    is_known = np.isin(feedback.learned, range(3)) & np.isin(feedback.status, range(4))
    require(is_known.all(), "the reports")
    is_finite = np.isfinite(made.time + made.weight) & ~np.isinf(feedback.reward)
    is_valid = is_finite & (made.weight >= 0) & (made.size > 0)
    require(is_valid.all(), "the times, weights or rewards")
    is_pending = feedback.status == rules.PENDING
    ledger.pending, ledger.pending_bytes = int(is_pending.sum()), int(made.size[is_pending].sum())


def _number_columns(ledger: Ledger) -> Arrays:
    """A view of each column of numbers, and of each field of those that hold records."""
    found: Arrays = {}
    for name in NUMBERS:
        column = getattr(ledger, name)[: ledger.count]
        fields = {f"{name}/{part}": column[part] for part in column.dtype.names or ()}
        found |= fields or {name: column}
    return found


def _menus(
    meta: Mapping[str, Any], arrays: Arrays, encoder: Encoder, actions: Actions | None
) -> np.ndarray:
    sizes, allowed = arrays["menus/size"], arrays["menus/allowed"]
    require(
        sizes.min() > 0 and allowed.shape == (sizes.sum(),) and allowed.dtype == bool, "the menus"
    )
    ends = np.cumsum(sizes).tolist()
    spans = list(map(slice, [0, *ends], ends))
    if actions is not None:
        require(sizes.max() <= len(actions.labels), "the menus")
        return objects(
            [Menu(actions.labels[: at.stop - at.start], allowed[at].copy()) for at in spans]
        )
    items, menus = _checked_rows(arrays["menus/items"], len(allowed), encoder.items), []
    for at, (labels, unlisted, has_outside) in zip(spans, meta["menus"], strict=True):
        k = at.stop - at.start
        labels = range(k) if labels is None else as_labels(labels, "labels")
        require(len(labels) == k, "the labels")
        unlisted = None if unlisted is None else _unlisted(unlisted, k, items.shape[1])
        menus.append(
            Menu(labels, allowed[at].copy(), items[at].copy(), unlisted, bool(has_outside))
        )
    return objects(menus)


def _column(
    n_terms: int, name: str, levels: Any, reserved: int, centre: float, *rest: Any
) -> Column:
    (gaps, sample, is_open, is_added, slots), reserved = rest, int(reserved)
    has_room = len(levels or ()) <= reserved <= n_terms or (slots and not reserved)
    is_sized = 0 <= int(slots) <= ids.MOST_TOKENS * (levels is not None)
    require(_are_levels(levels or ()) and has_room and is_sized, "the categories")
    sample = None if sample is None else tuple(map(float, sample))
    require(np.isfinite([float(centre), *(sample or ())]).all(), "the columns")
    levels = None if levels is None else tuple(levels)
    rest = bool(gaps), sample, bool(is_open), bool(is_added), int(slots)
    return Column(_text(name), levels, reserved, float(centre), *rest)


def _checked_rows(raw: np.ndarray, n: int, columns: Columns) -> np.ndarray:
    require(raw.shape == (n, len(columns.names)) and raw.dtype == float, "the stored inputs")
    for values, column in zip(raw.T, columns.columns or (), strict=True):
        levels = column.levels
        valid = np.isfinite(values) if levels is None else np.isin(values, np.arange(len(levels)))
        valid |= np.isnan(values) & column.gaps
        valid |= bool(column.slots) & (column.has_bags | ~(values < ids.FIRST_KEY))
        require(valid.all(), f"the stored values of {column.name!r}")
    return raw


def _unlisted(rows: Any, n: int, width: int) -> np.ndarray:
    cells = np.array(rows, dtype=object).reshape(n, -1)
    require(cells.shape[1] <= width and _are_levels(cells.flat), "the stored levels")
    return cells


def _are_levels(values: Any) -> bool:
    return all(isinstance(value, str | int | float | None) for value in values)


def _text(value: Any) -> str:
    require(isinstance(value, str), "the names")
    return value


def _listed(cell: Any) -> Any:
    return cell.tolist() if isinstance(cell, np.ndarray) else cell
