"""Hold a traced model to NumPyro's own density, and find what its shapes cannot show.

Inference evaluates a model on one row at a time. That equals the model as written only if its
rows are independent, so the two are compared: on made-up rows when the model is traced, and on
the whole table in `bb.fit`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from bayesbandits._backend import Trace, mapped, to_numpy
from bayesbandits.models.binding import Binding, ModelError
from bayesbandits.models.contract import FEW, Outline
from bayesbandits.models.outcome import PROBES, Reading, plain, read
from bayesbandits.models.tracing import Run

CONTEXTS = 8
BATCH = CONTEXTS * len(PROBES)  # rows evaluated at a time
Table = tuple[np.ndarray, np.ndarray, np.ndarray]  # x as the model sees it, y and action


class Facts(NamedTuple):
    """All that is checked of one row at one z.

    Attributes:
        terms: What each sample site adds to the log density, as inference computes it.
        values: The latent sites, and the deterministic ones of the row.
        reading: That of the outcome's site, if there is one.
        edges: For each bound of that site's support: the bound, and the log density just inside
            it and a little further in.
    """

    terms: dict[str, Any]
    values: dict[str, Any]
    reading: Reading | None
    edges: list[Any]

    @classmethod
    def of(cls, run: Run, terms: dict[str, Array], outline: Outline, site: str | None) -> "Facts":
        """From a run on one row."""
        values = {name: run.values[name] for name in (*outline.free, *outline.per_row)}
        if site is None:
            return cls(terms, values, None, [])
        return cls(terms, values, read(run, outline, site), _edges(plain(run.sites[site]["fn"])))


def points(center: np.ndarray) -> np.ndarray:
    """A few values (6, size) of z: the prior's centre, points near 0, and low and high ones."""
    near = np.random.default_rng(0).uniform(-0.5, 0.5, (4, center.size))
    return np.vstack([near[0], center, center + near[1], 2 * near[2], near[3] - 4, near[3] + 2])


def probes(levels: tuple[int, ...], n_actions: int | None) -> Table:
    """Made-up rows: each of `CONTEXTS` contexts with each of `PROBES`. Half hold only 0 and 1."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 1.9, (CONTEXTS, len(levels)))
    x[::2] = x[::2] > 1
    x[0], x[2] = 1, 0
    x = np.where(levels, rng.integers(np.maximum(levels, 1), size=x.shape), x)
    action = -np.arange(CONTEXTS) % (n_actions or 1)
    return x.repeat(len(PROBES), axis=0), np.tile(PROBES, CONTEXTS), action.repeat(len(PROBES))


def evaluate(facts: Trace, z: np.ndarray, table: Table) -> Facts:
    """The facts (len(z), n, ...) of each row of a table at each z."""
    function, count = mapped(facts, (None, 0, 0, 0), (0, None, None, None)), len(table[1])
    batches = (np.arange(first, first + BATCH) for first in range(0, count, BATCH))
    each = [function(z, *(part.take(i, 0, mode="clip") for part in table)) for i in batches]
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:, :count], *to_numpy(each))


def telling_rows(found: Facts, outline: Outline) -> np.ndarray:
    """`FEW` of the probes, with possible and moderate outcomes as far as there are any."""
    fit = sum(found.terms[name][0] for name in outline.likelihood)
    shuffled = np.random.default_rng(0).random(BATCH)
    is_large = np.abs(np.tile(PROBES, CONTEXTS)) > 10
    return np.lexsort((shuffled, is_large, np.isnan(fit), np.isinf(fit)))[:FEW]


def whole(binding: Binding, outline: Outline, n: int) -> Trace:
    """NumPyro's log density of each site on n rows at once, and the rows' deterministic sites."""

    def evaluate(latents: dict[str, Array], *table: Array) -> tuple[dict[str, Array], ...]:
        model = handlers.seed(lambda: binding(*table), 0)
        terms, sites = compute_log_probs(model, (), {}, latents)
        return terms, {name: sites[name]["value"] for name in outline.per_row}

    latents = {name: np.zeros(shape) for name, shape in outline.latents}
    width = len(binding.levels)
    return Trace(evaluate, latents, np.zeros((n, width)), np.zeros(n), np.zeros(n, dtype=int))


def compare(found: Facts, theirs: Trace, table: Table, outline: Outline) -> None:
    """Refuse a model unless its rows, taken one by one, add up to NumPyro's density of them all."""
    latents = {name: found.values[name][:, 0] for name in outline.free}
    terms, values = to_numpy(mapped(theirs, (0, None, None, None))(latents, *table))
    if differing := sorted(terms.keys() ^ found.terms.keys()):
        raise ModelError(
            f"Site {differing[0]!r} exists only for some numbers of rows. Write the likelihood as "
            "one site over all rows, with no loop over them and no test of their number."
        )
    for name in sorted(terms, key=lambda name: name in outline.likelihood):
        ours, true = found.terms[name], terms[name]
        if name not in outline.likelihood:
            if not _agree(ours[:, 0], true, np.abs(true))[np.isfinite(true)].all():
                raise ModelError(
                    f"The prior of site {name!r} depends on the data. Give it fixed parameters: "
                    "compute such numbers as y.mean() beforehand, outside the model."
                )
        elif not _agree(ours.sum(axis=1), true, np.abs(ours).sum(axis=1)).all():
            raise _across_rows(name)
    for name, axis in outline.per_row.items():
        ours = found.values[name].take(0, axis + 2).astype(float)
        true = np.moveaxis(values[name], axis + 1, 1).astype(float)
        if not _agree(ours, true, np.abs(np.nan_to_num(true)).max(axis=1, keepdims=True)).all():
            raise _across_rows(name)


def check_edges(found: Facts, site: str | None) -> None:
    """Refuse an outcome whose density ends in a cliff at a bound that the latents move."""
    for bound, inside, further in found.edges:
        if np.any(bound[1:] - bound[0] > 0) | np.any(bound[1:] - bound[0] < 0):
            is_known = np.isfinite(inside) & np.isfinite(further)
            if is_known.any() and np.all(inside[is_known] > further[is_known] - 1):
                raise ModelError(
                    f"The values that site {site!r} can take depend on the latents, and its "
                    "density ends there in a cliff that no gradient can see. Fix that bound, or "
                    "use a distribution that tapers off, such as dist.Gamma or dist.LogNormal."
                )


def _edges(distribution: Any) -> list[Any]:
    support, edges = distribution.support, []
    for side, inwards in (("lower_bound", 1), ("upper_bound", -1)):
        if not support.is_discrete and isinstance(bound := getattr(support, side, None), Array):
            steps = inwards * np.array([1e-12, 1e-6])[:, None, None] * (1 + jnp.abs(bound))
            edges.append((bound.ravel()[0], *distribution.log_prob(bound + steps).ravel()))
    return edges


def _agree(ours: np.ndarray, true: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Equal up to rounding in single precision, which a model may use; or both not finite."""
    with np.errstate(invalid="ignore"):
        is_near = np.isfinite(ours - true) & (np.abs(ours - true) <= 1e-5 * size + 1e-8)
    return is_near | ~(np.isfinite(ours) | np.isfinite(true))


def _across_rows(name: str) -> ModelError:
    return ModelError(
        f"Site {name!r} of one row depends on the other rows: NumPyro's value for a table differs "
        "from that of its rows one by one. Compute nothing across rows (no x.mean(0), y.std(), "
        "x.max() or kernel between rows): work such numbers out beforehand, outside the model."
    )
