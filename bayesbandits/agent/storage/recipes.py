"""A policy as JSON: the package's own parts by class name and fields, a user's by name only."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

from bayesbandits.data.cells import plain
from bayesbandits.models.auto import Additive
from bayesbandits.models.binding import Custom

_PACKAGES = ("bayesbandits.policies.", "bayesbandits.inference.", "bayesbandits.models.")
_PART_METHODS = {"bind", "refit", "__call__"}  # of a policy, an inference method and a model


class MissingPartError(ValueError):
    """A file needs code that only the user has, or was given other code than it was saved with."""


def describe(part: Any) -> Any:
    """The recipe of a policy or of any of its arguments."""
    part = plain(part)
    if part is None or isinstance(part, str | int | float):
        return part
    if isinstance(part, tuple | list):
        return [describe(item) for item in part]
    if isinstance(part, Mapping):
        return {"dict": {str(key): describe(value) for key, value in part.items()}}
    if dataclasses.is_dataclass(part) and type(part) in _own_classes().values():
        fields = (field.name for field in dataclasses.fields(part) if field.init)
        return {
            "class": type(part).__name__,
            "fields": {f: describe(getattr(part, f)) for f in fields},
        }
    return {"user": getattr(part, "__name__", type(part).__name__)}


def build(recipe: Any, given: Mapping[str, Any]) -> Any:
    """The policy of a recipe.

    Args:
        given: What the user passed to `load`: "policy", or some of its arguments by name.
    """
    if "policy" in given:
        policy = given["policy"]
        if hasattr(policy, "plain") and _difference(recipe, describe(policy), "policy"):
            policy = policy.plain()  # the agent keeps the default models that it was saved with
    elif "user" in recipe:
        raise _missing("policy", recipe["user"])
    else:
        fields = recipe["fields"]
        if unused := [name for name in given if name not in fields]:
            raise MissingPartError(f"The saved policy, {recipe['class']}, takes no {unused[0]}=.")
        arguments = {name: _build(part, name, given.get(name)) for name, part in fields.items()}
        policy = _own_class(recipe["class"])(**arguments)
    if given and (difference := _difference(recipe, describe(policy), "policy")):
        raise MissingPartError(
            f"{difference} Pass what the agent was saved with. To change the policy, create a new "
            "agent and fit it on a log."
        )
    return policy


def _build(recipe: Any, argument: str, given: Any = None) -> Any:
    wraps = isinstance(recipe, dict) and recipe.get("class") == "Custom"
    if wraps and given is not None and not isinstance(given, Custom):
        directions = {k: _build(v, argument) for k, v in recipe["fields"].items() if k != "model"}
        return Custom(given, **directions)
    if given is not None:
        return given
    if isinstance(recipe, list):
        return tuple(_build(item, argument) for item in recipe)
    if not isinstance(recipe, dict):
        return recipe
    if "user" in recipe:
        raise _missing(argument, recipe["user"])
    if "dict" in recipe:
        return {key: _build(value, argument) for key, value in recipe["dict"].items()}
    fields = {name: _build(part, argument) for name, part in recipe["fields"].items()}
    return _own_class(recipe["class"])(**fields)


def _missing(argument: str, name: str) -> MissingPartError:
    argument = argument if argument in ("reward", "compliance", "inference") else "policy"
    return MissingPartError(
        f"This agent uses your own {name!r}, and files hold no code. Pass it again: "
        f"Agent.load(path, {argument}=...)."
    )


def _difference(saved: Any, given: Any, where: str) -> str | None:
    """The first place where two recipes differ. A user's function may have been renamed."""
    if isinstance(saved, dict) and isinstance(given, dict):
        if "user" in saved and "user" in given:
            return None
        key = "dict" if "dict" in saved else "fields"
        if key in saved and key in given and saved.get("class") == given.get("class"):
            names = saved[key] | given[key] if key == "dict" else saved[key]
            found = (
                _difference(saved[key].get(n), given[key].get(n), f"{where}.{n}") for n in names
            )
            return next(filter(None, found), None)
    if saved == given:
        return None
    return f"{where} was saved as {_brief(saved)}, but is now {_brief(given)}."


def _brief(recipe: Any) -> str:
    return (
        str(recipe.get("class") or recipe.get("user") or recipe)
        if isinstance(recipe, dict)
        else repr(recipe)
    )


def _own_class(name: str) -> type:
    if name not in (classes := _own_classes()):
        raise ValueError(f"it names {name!r}, which this bayesbandits does not have")
    return classes[name]


def _own_classes() -> dict[str, type]:
    """All that a file can name: the package's policies, inference methods and models."""
    found: dict[str, Any] = {"Custom": Custom, "Additive": Additive}
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(_PACKAGES):
            for name, cls in vars(module).items():
                is_own = isinstance(cls, type) and cls.__module__ == module_name
                if is_own and dataclasses.is_dataclass(cls) and _PART_METHODS & set(dir(cls)):
                    found[name] = cls
    return found
