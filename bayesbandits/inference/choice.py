"""Which inference method serves a model when the user names none, and checks of one they name."""

from typing import Any

from numpyro.infer.mcmc import MCMCKernel

from bayesbandits.inference.base import Inference
from bayesbandits.inference.methods.auto import Auto
from bayesbandits.inference.methods.closed_form import ClosedForm, has_closed_form
from bayesbandits.inference.methods.ep import EP, is_logistic
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.inference.methods.mcmc import MCMC
from bayesbandits.inference.methods.sampler import FORM, Sampler
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.target import Target


def as_method(inference: Any, name: str = "inference") -> Inference:
    """`inference` as a method, or an error that says what one is."""
    if isinstance(inference, MCMCKernel):
        raise TypeError(
            f"{name} is a built kernel. Pass its class, {type(inference).__name__}, "
            "or bb.MCMC(functools.partial(...)) to give it options."
        )
    made = getattr(inference, "func", inference)  # by a functools.partial
    if isinstance(made, type) and issubclass(made, MCMCKernel):
        return MCMC(inference)
    if isinstance(inference, type):
        raise TypeError(
            f"{name} is the class {inference.__name__}. Call it: {inference.__name__}()."
        )
    if isinstance(inference, Inference):
        return inference
    if not callable(inference):
        raise TypeError(
            f"{name} must be a method such as bb.Laplace(), an object with the `init` and "
            f"`refit` of bb.Inference, or a function {FORM}, got {inference!r}."
        )
    return Sampler(inference)


def method_for(target: Target, inference: Any) -> Inference:
    """The method to use on `target`: the user's, checked, or with None the default."""
    if has_closed_form(target) and (inference is None or isinstance(inference, Auto | EP)):
        return ClosedForm()
    if inference is None:
        if is_logistic(target):
            return EP()
        return Laplace() if isinstance(target, LinearTarget) else Auto()
    method = as_method(inference)
    if hasattr(method, "check"):
        method.check(target)
    return method
