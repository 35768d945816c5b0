"""Draws of z in the forms that users read: sites, a table of summaries and an ArviZ tree."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from bayesbandits._backend import as_key, pick, seed_words
from bayesbandits.data.rows import Rows
from bayesbandits.inference import predictive
from bayesbandits.models.target import Target

if TYPE_CHECKING:
    import pandas as pd
    import xarray

MOST_POINTWISE = 20_000_000  # draws × rows
PRIOR_DRAWS = 1000
Axes = dict[str, list[Any]]  # by name, the labels that an axis of a site may run over


def latest(rows: Rows, draws: int) -> Rows | None:
    """As many of the latest rows as there is room for beside `draws`; None if there are none."""
    kept = min(len(rows.y), MOST_POINTWISE // draws)
    return pick(rows, np.s_[-kept:]) if kept else None


def sites(target: Target, z: np.ndarray, rows: Rows | None) -> dict[str, np.ndarray]:
    """Each site (S, ...) at draws z (S, size), and with `rows` those (S, n, ...) of the rows."""
    return jax.tree.map(np.array, _sites(target, z) | _of_rows(target, z, rows))


def summary(draws: dict[str, np.ndarray], axes: Axes, interval: float) -> "pd.DataFrame":
    """A row for each element of each site."""
    import pandas as pd

    names = [name for site, a in draws.items() for name in _names(site, a.shape[1:], axes)]
    values = np.hstack([a.reshape(len(a), -1) for a in draws.values()])
    low, high = np.quantile(values, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    columns = {"mean": values.mean(axis=0), "sd": values.std(axis=0), "low": low, "high": high}
    return pd.DataFrame(columns, index=pd.Index(names, name="name"))


def tree(
    target: Target,
    z: np.ndarray,
    chains: int,
    rows: Rows | None,
    info: dict[str, Any],
    axes: Axes,
    seed: int,
) -> "xarray.DataTree":
    """The ArviZ tree of draws z, which are `chains` laid end to end."""
    import arviz_base

    def by_chain(group: dict[str, Any], chains: int) -> dict[str, np.ndarray]:
        shaped = {k: np.array(a).reshape(chains, -1, *a.shape[1:]) for k, a in group.items()}
        return {name.replace("/", "."): values for name, values in shaped.items()}

    drawn, of_rows = (
        by_chain(_sites(target, z), chains),
        by_chain(_of_rows(target, z, rows), chains),
    )
    groups = {"posterior": drawn | of_rows, "log_prior": by_chain(_log_priors(target, z), chains)}
    if chains > 1:
        shape = (chains, len(z) // chains)
        groups["sample_stats"] = {k: v for k, v in info.items() if getattr(v, "shape", ()) == shape}
    if target.has_proper_prior:
        prior = _prior(target, seed_words(seed, 1))
        groups["prior"] = by_chain(_sites(target, prior), 1)
    if rows is not None:
        fit, simulated = _pointwise(target, z, rows, seed_words(seed))
        groups["log_likelihood"] = by_chain({"y": fit}, chains)
        outcomes = {"observed_data": {"y": rows.y}}
        if simulated is not None:
            outcomes["posterior_predictive"] = by_chain({"y": simulated}, chains)
        if simulated is not None and target.has_proper_prior:
            guessed = _pointwise(target, prior[: len(z)], rows, seed_words(seed, 2))[1]
            outcomes["prior_predictive"] = by_chain({"y": guessed}, 1)
        groups |= _as_counts(outcomes) if _is_whole(rows.y) and _is_whole(simulated) else outcomes
    axes = {name: labels for name, labels in axes.items() if name not in groups["posterior"]}
    dims = {name: _dims(values.shape[2:], axes) for name, values in drawn.items()}
    dims = {k: v for k, v in dims.items() if v and None not in v and len(set(v)) == len(v)}
    dims |= {name: ["row"] for name in (*of_rows, "y") if name not in drawn}
    log_prior = arviz_base.dict_to_dataset(groups.pop("log_prior"))  # one number a site
    found = arviz_base.from_dict(groups, dims=dims, coords=axes)
    found["log_prior"] = log_prior
    return found


def _is_whole(values: Any) -> bool:
    return values is not None and bool(np.all(np.asarray(values) % 1 == 0))


def _as_counts(groups: dict[str, Any]) -> dict[str, Any]:
    """Outcomes as integers, by which ArviZ tells counts. A vague prior's may pass their range."""
    return jax.tree.map(lambda a: np.nan_to_num(a).clip(-(2**62), 2**62).astype(int), groups)


def _dims(shape: tuple[int, ...], axes: Axes) -> list[str | None]:
    """The name of each axis whose length fits just one of `axes`, or just one category."""
    categories = axes.keys() - {"feature", "action"}
    found = [[name for name, labels in axes.items() if len(labels) == size] for size in shape]
    found = [[name for name in names if name in categories] or names for names in found]
    return [names[0] if len(names) == 1 else None for names in found]


def _names(site: str, shape: tuple[int, ...], axes: Axes) -> list[str]:
    """A name for each element of a site: the column's own for "weights"."""
    columns = axes["feature"]
    if site == "weights" and shape == (len(columns),):
        return [f"weights[{c}]" if c in ("intercept", "noise") else c for c in columns]
    labels = [axes[d] if d else range(n) for d, n in zip(_dims(shape, axes), shape, strict=True)]
    cells = ([str(a[i]) for a, i in zip(labels, at, strict=True)] for at in np.ndindex(shape))
    return [f"{site}[{', '.join(cell)}]" if shape else site for cell in cells]


def _of_rows(target: Target, z: np.ndarray, rows: Rows | None) -> dict[str, Array]:
    has_any = rows is not None and jax.eval_shape(target.row_sites, z[0], pick(rows, 0))
    return _row_sites(target, z, rows) if has_any else {}


_sites = jax.jit(jax.vmap(lambda target, z: target.sites(z), (None, 0)))
_log_priors = jax.jit(jax.vmap(lambda target, z: target.log_priors(z), (None, 0)))
_row_sites = jax.jit(
    jax.vmap(
        lambda target, z, rows: jax.vmap(target.row_sites, (None, 0))(z, rows), (None, 0, None)
    )
)


@jax.jit
def _prior(target: Target, words: Array) -> Array:
    return jax.vmap(target.sample_prior)(jax.random.split(as_key(words), PRIOR_DRAWS))


@jax.jit
def _pointwise(target: Target, z: Array, rows: Rows, words: Array) -> tuple[Array, Array | None]:
    fit, simulated, _ = predictive.pointwise(target, z, rows, words)
    return fit, simulated if target.simulates_y else None
