"""The outline of a user's model, from the shapes of its sites and from what each one reads."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import Trace
from bayesbandits.data.space import View
from bayesbandits.models.binding import Binding, ModelError
from bayesbandits.models.tracing import can_sample, is_factor, run

FEW, MORE = 7, 11  # rows: what differs between the two belongs to the rows
Shape = tuple[int, ...]


class Outline(NamedTuple):
    """What is known of a model without running it on numbers.

    Attributes:
        latents: The name and constrained shape of each latent site, in order.
        free: The shape of each latent site's part of z.
        likelihood: The observed and factor sites that belong to the rows.
        on_outcome: Those of them that read y.
        observing: Those of them whose observed value is y, or computed from it.
        reported: The latent sites, and the deterministic ones that do not read the rows.
        per_row: The deterministic sites with a value for each row, and the axis of the rows.
        has_mean_site: Whether a deterministic site "mean" gives the mean response.
        params: The sites of `numpyro.param` that hold a value which nothing learns.
    """

    latents: tuple[tuple[str, Shape], ...]
    free: dict[str, Shape]
    likelihood: tuple[str, ...]
    on_outcome: tuple[str, ...]
    observing: tuple[str, ...]
    reported: tuple[str, ...]
    per_row: dict[str, int]
    has_mean_site: bool
    params: tuple[str, ...]
    is_proper: bool

    @property
    def size(self) -> int:
        """The length of z."""
        return sum(map(math.prod, self.free.values()))

    @property
    def coordinates(self) -> list[str]:
        """A name for each coordinate of z: the site that it sets."""
        each = ((name, index) for name, shape in self.free.items() for index in np.ndindex(shape))
        return [f"{name}{list(index) or ''}" for name, index in each]


class _Survey(NamedTuple):
    """A pass on some rows.

    Attributes:
        reads: Which of x, y and action each term and each value is computed from.
        inversions: How often ~ is applied to integers, where a flag must have been meant.
    """

    sites: dict[str, Any]
    free: dict[str, Shape]
    shapes: dict[str, Shape]
    reads: dict[str, dict[str, set[str]]]
    inversions: int


def settle(calls: Iterable[tuple[Binding, View]]) -> tuple[Binding, View, Outline]:
    """The first of these ways to call a model that works; else the error of the likeliest."""
    errors = []
    for binding, view in calls:
        try:
            binding, survey = _with_working_kinds(binding)
            return binding, view, _outline(binding, survey, _survey(binding, MORE))
        except ModelError as error:
            errors.append(error)
    raise errors[0]


def _with_working_kinds(binding: Binding) -> tuple[Binding, _Survey]:
    """Pass floats, except where the model fails on them: it indexes or masks with that column."""

    def attempt(binding: Binding) -> _Survey | None:
        try:
            return _survey(binding, FEW)
        except ModelError:
            return None

    try:
        return binding, _survey(binding, FEW)
    except ModelError as error:
        if not isinstance(error.__cause__, TypeError | ValueError):
            raise
        working = next(filter(attempt, binding.with_other_kinds()), None)
        if working is None:
            raise
    for argument in working.narrowed:
        typed = (working.typed({argument.name: kind}) for kind in (float, int, bool))
        tried = [(survey.inversions, call) for call in typed if (survey := attempt(call))]
        working = min(tried, key=lambda pair: pair[0])[1]
    return working, _survey(working, FEW)


def _survey(binding: Binding, n: int) -> _Survey:
    runs = []

    def evaluate(x: Array, y: Array, action: Array) -> dict[str, Any]:
        one = run(binding, lambda site, transform, shape: jnp.zeros(shape), x, y, action)
        runs.append(one)
        samples = one.of_type("sample")
        observed = {name: site["value"] for name, site in samples.items() if site["is_observed"]}
        terms = {name: one.log_prob(name) for name in samples}
        return {"terms": terms, "values": one.values | jax.tree.map(jnp.asarray, observed)}

    width = len(binding.levels)
    try:
        trace = Trace(evaluate, np.zeros((n, width)), np.zeros(n), np.zeros(n, dtype=int))
    except ModelError:
        raise
    except Exception as error:  # the user's code, on arguments that may not suit it
        raise ModelError(_failure(binding, n, error)) from error
    shapes = {name: value.shape for name, value in trace.shapes["values"].items()}
    free = {name: value.shape for name, value in runs[0].free.items()}
    inversions = sum(dtype.kind == "i" for dtype in trace.dtypes_of("not"))
    return _Survey(runs[0].sites, free, shapes, trace.reads("x", "y", "action"), inversions)


def _failure(binding: Binding, n: int, error: Exception) -> str:
    table = np.empty((n, len(binding.levels)))
    given = [f"{one.name} of shape {table[:, one.index].shape}" for one in binding.inputs]
    cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        fix = (
            "Its data and latents are traced: use jax.numpy on them, not NumPy or `if`. For the "
            "number of levels of a column `city`, declare an argument `n_city`."
        )
    else:
        fix = (
            "Size its sites and plates from the shapes of its arguments, and say which columns "
            "they take with bb.models.custom(model, inputs=...)."
        )
    return f"The model failed on {', '.join(given) or f'{n} rows'}: {cause}\n{fix}"


def _outline(binding: Binding, few: _Survey, more: _Survey) -> Outline:
    samples = {name: site for name, site in few.sites.items() if site["type"] == "sample"}
    terms, values = few.reads["terms"], few.reads["values"]
    grows = {name for name, shape in few.shapes.items() if more.shapes.get(name) != shape}
    likelihood = tuple(n for n in samples if n not in few.free and (terms[n] or n in grows))
    on_outcome = tuple(name for name in likelihood if "y" in terms[name])
    if not on_outcome:
        argument = binding.outcome.name
        suspects = [name for name in few.free if name in grows]
        found = f"Site {suspects[-1]!r} is not observed" if suspects else "No site is observed"
        raise ModelError(
            f"{found}, and nothing reads the outcome {argument!r}. Write numpyro.sample(..., "
            f"obs={argument}), or name another argument with bb.models.custom(model, outcome=...)."
        )
    if not few.free:
        raise ModelError("The model has no latent site. Add one with numpyro.sample.")
    if per_row := [
        name for name in {**few.free, **more.free} if name in grows or name not in terms
    ]:
        name = per_row[0]
        raise ModelError(
            f"Site {name!r} has shape {few.shapes.get(name)} for {FEW} rows and "
            f"{more.shapes.get(name)} for {MORE}. No latent may depend on the number of rows: "
            "index it by a column of groups, or integrate it into the outcome's distribution."
        )
    observing = tuple(n for n in on_outcome if "y" in values[n] and not is_factor(samples[n]))
    for name in observing:
        _check_one_number_a_row(name, samples[name]["fn"].shape(), few.shapes[name])
    derived = [name for name in few.shapes if name not in samples]
    row_axes = {name: _row_axis(few.shapes[name], more.shapes.get(name)) for name in derived}
    constant = [name for name in derived if name not in grows and not values[name]]
    return Outline(
        latents=tuple((name, few.shapes[name]) for name in few.free),
        free=few.free,
        likelihood=likelihood,
        on_outcome=on_outcome,
        observing=observing,
        reported=(*few.free, *constant),
        per_row={name: axis for name, axis in row_axes.items() if axis is not None},
        has_mean_site="mean" in derived and _is_mean_response(few, "mean" in grows),
        params=tuple(name for name, site in few.sites.items() if _is_unlearned(site)),
        is_proper=all(
            name in few.free and can_sample(site) and site["scale"] is None
            for name, site in samples.items()
            if name not in likelihood
        ),
    )


def _check_one_number_a_row(name: str, expected: Shape, observed: Shape) -> None:
    shape = np.broadcast_shapes(expected, observed)
    if math.prod(shape) != FEW or shape != observed:
        raise ModelError(
            f"Site {name!r} has a distribution of shape {expected} and observes shape {observed} "
            f"for {FEW} rows. It must give one number a row: use no loop and no stray axis."
        )


def _row_axis(few: Shape, more: Shape | None) -> int | None:
    """The one axis along which a site follows the number of rows, if there is one."""
    if FEW not in few or more is None or len(few) != len(more):
        return None
    differing = [(axis, a, b) for axis, (a, b) in enumerate(zip(few, more, strict=True)) if a != b]
    return differing[0][0] if [sizes[1:] for sizes in differing] == [(FEW, MORE)] else None


def _is_mean_response(survey: _Survey, grows: bool) -> bool:
    """Whether the deterministic site "mean" is the user's own, with one number a row."""
    shape = survey.shapes["mean"]
    if grows and math.prod(shape) != FEW:
        raise ModelError(f"Site 'mean' has shape {shape} for {FEW} rows. It must be ({FEW},).")
    is_reparameterised = "mean_decentered" in survey.free or "mean_base" in survey.free
    return not is_reparameterised and (grows or math.prod(shape) == 1)


def _is_unlearned(site: dict[str, Any]) -> bool:
    """LocScaleReparam's "_centered" changes no posterior, and a random module's are empty."""
    is_own = site["type"] == "param" and not site["name"].endswith("_centered")
    return is_own and bool(jax.tree.leaves(site["value"]))
