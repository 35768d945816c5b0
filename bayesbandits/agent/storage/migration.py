"""The contents of a version 1 file as those of version 2. The engine reads its own old arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesbandits.agent.ledger import ids, rules
from bayesbandits.agent.ledger.store import FEEDBACK, ID_BYTES, PROPOSAL, ROW_BYTES, Proposal
from bayesbandits.agent.storage.packing import Arrays

_WAS_OUTSIDE = -2  # version 1's code for a replacement that it kept beside the candidates


def upgraded(meta: Mapping[str, Any], arrays: Arrays) -> tuple[Mapping[str, Any], Arrays]:
    """The contents of a file in the present version."""
    if "version" in meta:
        return meta, arrays
    old, encoder = meta["ledger"], meta["encoder"]
    ledger, columns = _ledger(meta, {k.removeprefix("ledger/"): a for k, a in arrays.items()})
    new = {name: array for name, array in arrays.items() if name.startswith("engine/")}
    new |= {f"ledger/{name}": array for name, array in columns.items()}
    # Ids of decisions and of fitted rows were kept together, and the latest of each kind apart.
    kept, empty = ("ids", "fitted") if old["counts"]["decisions"] else ("fitted", "ids")
    for was, name in [("ids", kept), ("rows", "rows")]:
        new[f"{name}/young"] = np.sort(
            np.concatenate([arrays[f"{was}/recent"], arrays[f"{was}/young"]])
        )
        new[f"{name}/old"] = arrays[f"{was}/old"]
    new |= {f"{empty}/{part}": array for part, array in ids.KeyStates()._asdict().items()}
    for side in ("context", "items") if encoder else ():
        encoder = encoder | {
            "ids": False,
            side: [[*column, None, False, False, 0] for column in encoder[side]],
        }
    rest = {"counts": old["counts"], "warned": False, "revised": 0, "reward_range": None}
    return {**meta, **rest, "version": 2, "encoder": encoder, "ledger": ledger}, new


def _ledger(meta: Mapping[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Version 1 held the logged decisions in the order they finished, and then the pending."""
    old, named = meta["ledger"], meta["actions"] is not None
    serials, sizes, action, has_shares, taken, learned = arrays["numbers"].T
    order, starts = np.argsort(serials), np.cumsum(sizes) - sizes
    shares = np.cumsum(sizes * has_shares) - sizes + action
    propensity = np.append(arrays["probabilities"], np.nan)[np.where(has_shares, shares, -1)]
    allowed, items, menus = arrays["allowed"], arrays["items"], []
    is_outside = taken == _WAS_OUTSIDE
    outside = [old["outside"][old["ids"][row]] for row in np.flatnonzero(is_outside)]
    if outside:
        ends, rows = (
            (starts + sizes)[is_outside],
            [np.frombuffer(bytes.fromhex(o[1])) for o in outside],
        )
        allowed, items = np.insert(allowed, ends, False), np.insert(items, ends, rows, axis=0)
    for id, size, has_outside in zip(old["ids"], sizes.tolist(), is_outside.tolist(), strict=True):
        labels = old["labels"].get(id)
        if has_outside:
            labels = [*(labels or range(size)), old["outside"][id][0]]
        menus.append([labels, None, has_outside])
    status = np.array([rules.PENDING, rules.LEARNED, rules.DROPPED])[arrays["status"]]
    is_default = (status == rules.LEARNED) & (
        arrays["reward"] == meta["settings"]["default_reward"]
    )
    size = ROW_BYTES + ID_BYTES + arrays["context"][:1].nbytes + sizes * (1 + items[:1].nbytes)
    made = Proposal(
        arrays["time"], action, propensity, size, order=serials + old["counts"]["fitted"]
    )
    taken = np.where(is_outside, sizes, taken)
    feedback = rules.Feedback(
        taken, arrays["reward"], np.nan, learned, status, rules.ASSUMED_REWARD * is_default
    )
    finished, own_ids = status != rules.PENDING, [old["ids"][row] for row in order]
    columns = {
        "serials": serials,
        "places": np.arange(len(order)),
        "offsets": np.cumsum(size) - size,
        "contexts": arrays["context"],
        "menu": np.arange(len(order)),
        "events": np.array([id in old["events"] for id in old["ids"]], dtype=bool),
        "ids": np.ones(len(order), bool),
        **dict.fromkeys(("reasons", "unlisted"), np.zeros(len(order), bool)),
    }
    for name, values, record in [("proposals", made, PROPOSAL), ("feedback", feedback, FEEDBACK)]:
        for part, value in zip(record.names or (), values, strict=True):
            columns[f"{name}/{part}"] = np.broadcast_to(value, len(order)).astype(record[part])
    columns = {name: column[order] for name, column in columns.items()}
    columns |= {"menus/size": sizes + is_outside, "menus/allowed": allowed, "menus/items": items}
    return {
        "stream": int(old["stream"], 16),
        "serial": old["serial"],
        "finished": int(finished.sum()),
        "finished_bytes": int(size[finished].sum()),
        "delays": (0, 0),
        "ids": own_ids,
        "events": [dict(old["events"][id]) for id in own_ids if id in old["events"]],
        "reasons": [],
        "unlisted": [],
        "menus": None if named else menus,
    }, columns
