"""The encoder and the ledger as JSON and flat arrays, and back again with checks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits.agent.entry import STATUSES, Entry, Feedback, Outside
from bayesbandits.agent.ledger import COUNTS, Held, Ledger
from bayesbandits.agent.settings import Settings
from bayesbandits.data.actions import NOT_GIVEN, WAS_OUTSIDE, Actions, as_labels
from bayesbandits.data.columns import Column, Columns
from bayesbandits.data.encoder import Encoder

Arrays = dict[str, np.ndarray]


def require(condition: Any, what: str) -> None:
    """Refuse a file whose parts do not fit together."""
    if not condition:
        raise ValueError(f"{what} are not valid")


def pack_encoder(encoder: Encoder) -> dict[str, Any] | None:
    """None for an encoder that has seen no data."""
    if encoder.context.columns is None:
        return None
    context, items = (
        [[c.name, c.levels, c.reserved, c.fill, c.gaps] for c in side.columns or ()]
        for side in (encoder.context, encoder.items)
    )
    return {"context": context, "items": items, "terms": encoder.terms}


def unpack_encoder(meta: Mapping[str, Any] | None, settings: Settings) -> Encoder:
    """The inverse of `pack_encoder`."""
    blank = settings.encoder()
    if meta is None:
        return blank
    terms = tuple(tuple((int(j), int(code)) for j, code in term) for term in meta["terms"])
    context, items = (
        replace(blank.context, columns=tuple(_column(len(terms), *row) for row in meta[side]))
        for side in ("context", "items")
    )
    encoder = blank.updated(context, items)
    require(sorted(terms) == sorted(encoder.terms), "the features")
    return replace(encoder, terms=terms)


def pack_ledger(held: Held, named: bool) -> tuple[dict[str, Any], Arrays]:
    """The logged decisions and then the pending ones, each store in its own order."""
    entries, feedback, statuses, totals = held
    numbers = [
        (e.serial, len(e.labels), e.action, e.probabilities is not None, f.taken, f.learned)
        for e, f in zip(entries, feedback, strict=True)
    ]
    arrays: Arrays = {
        "numbers": np.array(numbers, dtype=np.int64).reshape(-1, 6),
        "status": np.array([STATUSES.index(status) for status in statuses], dtype=np.uint8),
        "time": np.array([e.time for e in entries], dtype=float),
        "reward": np.array([f.reward for f in feedback], dtype=float),
        "context": np.array([e.context for e in entries], dtype=float),
        "allowed": _joined([e.allowed for e in entries], bool),
        "items": _joined([e.items for e in entries], float),
        "probabilities": _joined([e.probabilities for e in entries], float),
    }
    reports = {e.id: f for e, f in zip(entries, feedback, strict=True) if f.outside or f.events}
    meta = {
        **totals,
        "ids": [e.id for e in entries],
        "labels": {
            e.id: e.labels for e in entries if not named and not isinstance(e.labels, range)
        },
        "outside": {
            id: [f.outside.label, f.outside.item.hex()] for id, f in reports.items() if f.outside
        },
        "events": {id: f.events for id, f in reports.items() if f.events},
    }
    return meta, arrays


def unpack_ledger(
    meta: Mapping[str, Any],
    arrays: Arrays,
    ledger: Ledger,
    encoder: Encoder,
    actions: Actions | None,
) -> None:
    """Fill an empty ledger with what `pack_ledger` gave."""
    ledger.stream, ledger.serial = str(meta["stream"]), int(meta["serial"])
    ledger.counts = {name: int(meta["counts"][name]) for name in COUNTS}
    ids = meta["ids"]
    require(set(map(type, ids)) <= {str} and len(set(ids)) == len(ids), "the decision ids")
    require(isinstance(ids, list) and len(ids) == len(arrays["numbers"]), "the decision ids")
    if not ids:
        return
    _check_ledger(arrays, len(ids), encoder, actions)
    shared: dict[Any, Any] = {}  # most decisions have the same labels and the same mask
    start = probabilities_start = 0
    columns = (arrays[name].tolist() for name in ("numbers", "status", "time", "reward"))
    for id, context, numbers, status, time, reward in zip(
        ids, arrays["context"], *columns, strict=True
    ):
        serial, k, action, has_probabilities, taken, learned = numbers
        if id in meta["labels"]:
            labels = as_labels(meta["labels"][id], "labels")
            require(len(labels) == k, "the labels")
        elif (labels := shared.get(k)) is None:  # type: ignore[assignment]
            labels = shared[k] = range(k) if actions is None else actions.labels[:k]  # type: ignore[assignment]
        allowed = arrays["allowed"][start : start + k]
        allowed = shared.setdefault(allowed.tobytes(), allowed.copy())
        items = arrays["items"][start : start + k].copy() if actions is None else None
        start += k
        entry = Entry(id, time, encoder, context.copy(), items, labels, allowed, action)
        if has_probabilities:
            entry.probabilities = arrays["probabilities"][probabilities_start:][:k].copy()
            probabilities_start += k
        outside = _outside(meta["outside"][id], encoder.items) if taken == WAS_OUTSIDE else None
        events = tuple((str(name), float(value)) for name, value in meta["events"].get(id, ()))
        entry.feedback = Feedback(
            taken, reward if reward == reward else None, learned, outside, events
        )
        entry.status, entry.serial = STATUSES[status], serial
        ledger.hold(entry)


def _column(n_terms: int, name: str, levels: Any, reserved: int, fill: float, gaps: bool) -> Column:
    valid = all(isinstance(level, str | int | float | None) for level in levels or ())
    require(valid and len(levels or ()) <= int(reserved) <= n_terms, "the categories")
    require(isinstance(name, str) and np.isfinite(float(fill)), "the columns")
    return Column(
        name, None if levels is None else tuple(levels), int(reserved), float(fill), bool(gaps)
    )


def _joined(parts: Sequence[np.ndarray | None], dtype: type) -> np.ndarray:
    present = [part for part in parts if part is not None]
    return np.concatenate(present) if present else np.empty(0, dtype=dtype)


def _outside(saved: Sequence[Any], columns: Columns) -> Outside:
    outside = Outside(as_labels(saved[:1], "labels")[0], bytes.fromhex(saved[1]))
    _check_rows(np.frombuffer(outside.item)[None], 1, columns)
    return outside


def _check_ledger(arrays: Arrays, n: int, encoder: Encoder, actions: Actions | None) -> None:
    numbers = arrays["numbers"]
    require(numbers.shape == (n, 6) and numbers.dtype == np.int64, "the decisions")
    _, k, action, has_probabilities, taken, learned = numbers.T
    allowed = arrays["allowed"]
    most = len(allowed) if actions is None else len(actions.labels)
    require(((action >= 0) & (action < k) & (k <= most)).all(), "the actions proposed")
    require(
        ((taken >= NOT_GIVEN) & (taken < k + most * (actions is not None))).all(),
        "the actions taken",
    )
    require((taken < most).all() and np.isin(learned, (0, 1, 2)).all(), "the reports")
    require(allowed.shape == (k.sum(),) and allowed.dtype == bool, "the allowed actions")
    require(
        arrays["probabilities"].shape == (k[has_probabilities != 0].sum(),), "the probabilities"
    )
    finite = all(np.isfinite(arrays[name]).all() for name in ("time", "probabilities"))
    require(finite and not np.isinf(arrays["reward"]).any(), "the times or rewards")
    require(
        all(arrays[name].shape == (n,) for name in ("status", "time", "reward")), "the decisions"
    )
    _check_rows(arrays["context"], n, encoder.context)
    if actions is None:
        _check_rows(arrays["items"], k.sum(), encoder.items)


def _check_rows(raw: np.ndarray, n: int, columns: Columns) -> None:
    require(raw.shape == (n, len(columns.names)) and raw.dtype == float, "the stored inputs")
    for values, column in zip(raw.T, columns.columns or (), strict=True):
        if column.levels is None:
            valid = np.isfinite(values) | (np.isnan(values) & column.gaps)
        else:
            valid = np.isin(values, np.arange(len(column.levels)))
        require(valid.all(), f"the stored values of {column.name!r}")
