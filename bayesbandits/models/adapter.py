"""From any model that a user can pass to the target that inference works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bayesbandits.data.space import Features, Space, as_features
from bayesbandits.models.builtin import GLM
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.target import Target
from bayesbandits.models.traced_target import TracedTarget
from bayesbandits.models.tracing import is_joint

Model = Callable[..., Any]


@dataclass(frozen=True)
class Custom:
    """A user's model with its own view of the features. Make one with `custom`."""

    model: Model
    features: Features


def custom(model: Model, features: Sequence[str | int]) -> Custom:
    """Give a NumPyro model these columns only, unscaled and in this order.

    A categorical input arrives as one column of dense codes 0, 1, 2, ..., held as floats.
    """
    check_model("model", model)
    return Custom(model, as_features(features))


def check_model(name: str, model: Any) -> None:
    """Refuse what cannot be a model, before there are features to trace it on."""
    if isinstance(model, GLM | Custom):
        return
    if getattr(model, "__module__", None) == GLM.__module__:
        raise TypeError(f"{name} is the function {model.__name__}. Call it: {model.__name__}().")
    if not callable(model):
        raise TypeError(
            f"{name} must be a NumPyro model, such as bb.models.linear() or a function "
            f"model(x, y=None), got {model!r}."
        )
    is_joint(model)


def adapt(model: Model | Custom, space: Space) -> Target:
    """The target of `model` on `space`. Call it in float64."""
    check_model("model", model)
    if isinstance(model, GLM):
        return LinearTarget.of(model, space)
    function, features = (
        (model.model, model.features) if isinstance(model, Custom) else (model, None)
    )
    return TracedTarget.of(function, space, space.view(features, codes=True))
