"""From any model that a user can pass to the target that inference works with."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from bayesbandits.data.space import Space, as_features
from bayesbandits.models.auto import Additive
from bayesbandits.models.binding import Custom, Model, check_signature, roles_of
from bayesbandits.models.builtin import GLM
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.softmax import Softmax, SoftmaxTarget
from bayesbandits.models.target import Target
from bayesbandits.models.traced_target import TracedTarget


def custom(
    model: Model,
    features: Sequence[str | int] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    outcome: str | None = None,
    levels: Mapping[str, str] | None = None,
) -> Custom:
    """Say how a NumPyro model is to be called, where the names of its arguments do not.

    Columns arrive unscaled, and a category as codes 0, 1, 2, ...

    Args:
        model: The NumPyro function.
        features: The columns of the matrix x (n, d), in order, with codes held as floats.
        inputs: By argument, the column (n,) that it takes, or a list of columns for a matrix.
        outcome: The argument that takes the outcome; in a model without one, the site to observe.
        levels: By argument, the column whose number of levels it takes.

    Examples:
        >>> import numpyro, numpyro.distributions as dist
        >>> def model(dose, site, J, response=None):
        ...     level = numpyro.sample("level", dist.Normal().expand([J]))
        ...     numpyro.sample("obs", dist.Normal(level[site] + dose), obs=response)
        >>> wrapped = bb.models.custom(
        ...     model, inputs={"dose": "mg", "site": "clinic"}, levels={"J": "clinic"}
        ... )
        >>> policy = bb.CompTS(reward=wrapped)
    """
    _check_function("model", model)
    if outcome is not None and not isinstance(outcome, str):
        raise TypeError(f"outcome must be the name of an argument or a site, got {outcome!r}.")
    named = _by_argument("inputs", inputs), outcome, _by_argument("levels", levels)
    check_signature(wrapped := Custom(model, as_features(features), *named))
    return wrapped


def check_model(name: str, model: Any) -> None:
    """Refuse what cannot be a model, before there are features to trace it on."""
    if not isinstance(model, GLM | Additive | Custom):
        _check_function(name, model)
        check_signature(Custom(model))


def adapt(model: Model | Custom, space: Space, table: np.ndarray | None = None) -> Target:
    """The target of `model` on `space`. Call it in float64.

    Args:
        table: All the features (n, d) of a batch fit. Without them the model is to make
            decisions, for which it needs a mean response.
    """
    check_model("model", model)
    if isinstance(model, GLM):
        return LinearTarget.of(model, space)
    kind = SoftmaxTarget if isinstance(model, Softmax) else TracedTarget
    target = kind.of(model if isinstance(model, Custom) else Custom(model), space, table)
    if table is None:
        target.require_mean()
    return target


def named_columns(model: Any, names: Collection[str]) -> list[str] | None:
    """The columns that a model's arguments take by name; None if it may read any other."""
    check_model("model", model)
    if isinstance(model, GLM):
        return None
    wrapped = model if isinstance(model, Custom) else Custom(model)
    columns, counts, _ = roles_of(wrapped, names)
    groups = [c if isinstance(c, tuple) else (c,) for c in (*columns.values(), *counts.values())]
    wanted = list(dict.fromkeys(column for group in groups for column in group))
    return wanted if wanted and not wrapped.features and set(wanted) <= set(names) else None


def _check_function(name: str, model: Any) -> None:
    if getattr(model, "__module__", None) == GLM.__module__ and not isinstance(model, GLM):
        raise TypeError(f"{name} is the function {model.__name__}. Call it: {model.__name__}().")
    if not callable(model):
        raise TypeError(
            f"{name} must be a NumPyro model, such as bb.models.linear() or a function "
            f"model(x, y=None), got {model!r}."
        )


def _by_argument(name: str, given: Any) -> tuple[tuple[str, Any], ...]:
    """A mapping from arguments to columns, checked and made hashable."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{name} must be a dict from argument to column, got {given!r}.")

    def columns(value: Any) -> Any:
        is_several = isinstance(value, list | tuple)
        checked = as_features(value if is_several else [value]) or ()
        return checked if is_several else checked[0]

    return tuple((argument, columns(value)) for argument, value in (given or {}).items())
