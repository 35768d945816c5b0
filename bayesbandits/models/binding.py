"""How a user's function is called: which of its arguments take columns, counts and the outcome."""

import inspect
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import numpyro
from jax import Array

from bayesbandits.data.space import Features, Space, View

Model = Callable[..., Any]
JOINT = ("action", "n_actions")


class ModelError(ValueError):
    """A model cannot be used as it is written. The message names the site and the fix.

    Examples:
        >>> import numpyro, numpyro.distributions as dist
        >>> def model(x, y=None):
        ...     switch = numpyro.sample("switch", dist.Bernoulli(0.5))  # a discrete latent
        ...     numpyro.sample("y", dist.Normal(switch * x[:, 0]), obs=y)
        >>> try:
        ...     bb.fit(model, [[1.0], [2.0]], [1.0, 2.0])
        ... except bb.ModelError as error:
        ...     print("'switch'" in str(error))
        True
    """


@dataclass(frozen=True)
class Custom:
    """A user's model with directions for calling it. Make one with `custom`."""

    model: Model
    features: Features = None
    inputs: tuple[tuple[str, Any], ...] = ()
    outcome: str | None = None
    levels: tuple[tuple[str, str], ...] = ()


class Argument(NamedTuple):
    """An argument that takes data.

    Attributes:
        index: What it takes of the last axis of x: one column, or a slice of them. For the
            outcome, `...` gives y (n,), and None a column (n, 1).
        kind: float, int or bool.
    """

    name: str
    index: Any
    kind: type = float


class Roles(NamedTuple):
    """What a model's arguments stand for.

    Attributes:
        columns: By argument, a column or a tuple of them; None for all that no other takes.
        counts: By argument, the column whose number of levels it takes.
    """

    columns: dict[str, Any]
    counts: dict[str, str]
    outcome: str


@dataclass(frozen=True)
class Binding:
    """A user's model as a function of features x (n, d), outcomes y (n,) and actions (n,).

    Attributes:
        counts: The arguments that take a number of levels or of actions.
        levels: For each column of x, how many codes it has; 0 for a number.
        n_actions: The number of actions of a joint model, and otherwise None.
    """

    model: Model
    inputs: tuple[Argument, ...]
    outcome: Argument
    counts: Mapping[str, int] = field(default_factory=dict)
    levels: tuple[int, ...] = ()
    n_actions: int | None = None

    def __call__(self, x: Array, y: Array, action: Array) -> None:
        """Run the model under the handlers that are active."""
        model, declared = self.model, _parameters(self.model)
        given: dict[str, Any] = {one.name: x[:, one.index].astype(one.kind) for one in self.inputs}
        outcome = {self.outcome.name: y[:, self.outcome.index].astype(self.outcome.kind)}
        if self.outcome.name in declared:
            given |= outcome
        else:
            model = numpyro.handlers.condition(model, outcome)
        given |= dict(self.counts) | ({"action": action} if "action" in declared else {})
        leading = itertools.takewhile(
            lambda p: p.name in given and p.kind is not p.KEYWORD_ONLY, declared.values()
        )
        model(*[given.pop(parameter.name) for parameter in leading], **given)

    def with_other_kinds(self) -> Iterator["Binding"]:
        """This call with columns as integers and flags, for a model that fails on floats."""
        names = [one.name for one in self._open]
        for size in sorted({0, 1, 2, len(names)}):
            for flags in itertools.combinations(names, size):
                yield self.typed({name: bool if name in flags else int for name in names})

    def typed(self, kinds: Mapping[str, type]) -> "Binding":
        """This call with some arguments of other kinds."""
        *inputs, outcome = (
            one._replace(kind=kinds.get(one.name, one.kind)) for one in (*self.inputs, self.outcome)
        )
        return replace(self, inputs=tuple(inputs), outcome=outcome)

    @property
    def narrowed(self) -> list[Argument]:
        """The arguments that take numbers as integers or flags."""
        return [one for one in self._open if one.kind is not float]

    @property
    def _open(self) -> list[Argument]:
        vectors = (one for one in self.inputs if isinstance(one.index, int))
        return [*(one for one in vectors if not self.levels[one.index]), self.outcome]


def bindings(custom: Custom, space: Space, x: np.ndarray | None) -> Iterator[tuple[Binding, View]]:
    """The ways to call a model on `space`, likeliest first. `x` is the whole table, if known."""
    categories = dict(space.categories)
    roles = roles_of(custom, [*categories, *space.columns])
    declared = _parameters(custom.model)
    n_actions = space.n_actions if is_joint(custom.model) else None
    if n_actions is None and is_joint(custom.model):
        raise ModelError(
            "The model declares `action` or `n_actions`, but there are no named actions. "
            "Name them (actions= of an Agent, action= of fit), or drop those arguments."
        )
    counts = {name: _count(name, column, space, x) for name, column in roles.counts.items()}
    if n_actions and "n_actions" in declared:
        counts["n_actions"] = n_actions

    def call(columns: dict[str, Any]) -> tuple[Binding, View]:
        features, inputs = _laid_out(columns, space)
        view = space.view(features, codes=True)
        levels = tuple(len(categories.get(name, ())) for name in view.names)
        inputs = tuple(
            one._replace(kind=int) if isinstance(one.index, int) and levels[one.index] else one
            for one in inputs
        )
        outcome = Argument(roles.outcome, ...)
        return Binding(custom.model, inputs, outcome, counts, levels, n_actions), view

    calls = [call(roles.columns)]
    if len(roles.columns) == 1 and not custom.inputs:  # its x may be one column, not a matrix
        (name,), chosen = roles.columns, custom.features or _inputs_of(space)
        if len(chosen) == 1 or name in chosen:
            calls.append(call({name: chosen[0] if len(chosen) == 1 else name}))
    yield from calls
    binding, view = calls[0]
    yield replace(binding, outcome=Argument(roles.outcome, None)), view


def roles_of(custom: Custom, names: Collection[str]) -> Roles:
    """Match a model's arguments with a table that has these column `names`."""
    declared, columns, counts = _parameters(custom.model), dict(custom.inputs), dict(custom.levels)
    free = [
        name
        for name, parameter in declared.items()
        if (parameter.default is None or parameter.default is parameter.empty)
        and name not in (*JOINT, *columns, *counts)
    ]
    for name in free:
        if (column := _counted(name, {n: n for n in (*free, *names)} | columns)) is not None:
            counts[name] = column
    free = [name for name in free if name not in counts]
    outcome = custom.outcome or _outcome(custom, free, names)
    free = [name for name in free if name != outcome]
    # In model(x, y=None, ...), x is the whole table and optional arguments keep their defaults.
    is_plain = not custom.inputs and list(declared)[1:2] == [outcome] and len(free) > 0
    required = [name for name in free if declared[name].default is not None]
    named = [n for n in (required if is_plain else free) if n in names and n != free[0]]
    columns |= {name: name for name in named}
    if free and free[0] in names and not (is_plain and not named):
        columns[free[0]] = free[0]
    elif free and (free[0] in required or not columns) and free[0] == _first(declared, outcome):
        columns[free[0]] = custom.features
    if absent := [name for name in required if name not in columns]:
        raise ModelError(
            f"The model's argument {absent[0]!r} matches none of the columns {list(names)[:20]}. "
            f"Give it one with bb.models.custom(model, inputs={{{absent[0]!r}: column}}), a number "
            f"of levels with levels={{{absent[0]!r}: column}}, or a value with functools.partial."
        )
    return Roles({name: columns[name] for name in declared if name in columns}, counts, outcome)


def is_joint(model: Model) -> bool:
    """Whether `model` is fitted once across named actions."""
    return any(name in _parameters(model) for name in JOINT)


def check_signature(custom: Custom) -> None:
    """Refuse directions that do not fit the function, and a function with no outcome."""
    declared = _parameters(custom.model)
    for argument, pairs in (("inputs", custom.inputs), ("levels", custom.levels)):
        if unknown := [name for name, _ in pairs if name not in declared]:
            raise ModelError(
                f"{argument} names {unknown[0]!r}, but the model's arguments are {list(declared)}. "
                f"Write {argument}={{argument: column}}."
            )
    others = set(declared) - {*JOINT, *dict(custom.inputs), *dict(custom.levels)}
    if not (custom.outcome or len(others) > (not custom.inputs) or others & {"y", "Y"}):
        raise ModelError(
            f"The model takes {inspect.signature(custom.model)}, with no argument for the outcome. "
            "Write model(x, y=None), or name the outcome's argument or site with "
            "bb.models.custom(model, outcome=...)."
        )


def _parameters(model: Model) -> dict[str, inspect.Parameter]:
    """The named parameters; a function of *args counts as model(x, y)."""
    found = inspect.signature(model).parameters.values()
    named = {p.name: p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    if not any(p.kind is p.VAR_POSITIONAL for p in found):
        return named
    leading = [p for p in named.values() if p.kind is not p.KEYWORD_ONLY]
    filler = (inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in "xy"[len(leading) :])
    return {p.name: p for p in (*leading, *filler)} | named


def _first(declared: Collection[str], outcome: str) -> str:
    return next(name for name in declared if name != outcome)


def _outcome(custom: Custom, free: list[str], names: Collection[str]) -> str:
    """The argument called y, or else the one that is left when the columns have theirs."""
    declared = _parameters(custom.model)
    if called_y := [name for name in ("y", "Y") if name in declared]:
        return called_y[0]
    rest = free if custom.inputs else free[1:]
    optional = [name for name in rest if declared[name].default is None]
    if not custom.inputs and optional and optional[0] == list(declared)[1] not in names:
        return optional[0]
    unmatched = [name for name in rest if name not in names]
    last = [name for name in unmatched if name in optional] or unmatched or optional or rest
    return last[-1] if last else list(declared)[1]


def _counted(name: str, columns: Mapping[str, Any]) -> str | None:
    """The column that an argument such as n_city, n_cities or num_clinics counts the levels of."""
    prefix, _, noun = name.partition("_")
    if prefix not in ("n", "num"):
        return None
    stems = noun, noun.removesuffix("s"), noun.removesuffix("es"), noun.removesuffix("ies") + "y"
    found = (stem + end for end in ("", "_id", "_idx", "_code") for stem in stems)
    return next((columns[key] for key in found if isinstance(columns.get(key), str)), None)


def _count(argument: str, column: str, space: Space, x: np.ndarray | None) -> int:
    places = space.locate(column, f"The model's argument {argument!r}")
    if column in dict(space.categories):
        return len(places)
    if x is None:
        raise ModelError(
            f"The model's argument {argument!r} counts the levels of {column!r}, which holds "
            f"numbers. Declare it with categorical=[{column!r}]."
        )
    return int(x[:, places[0]].max(initial=0)) + 1


def _inputs_of(space: Space) -> tuple[str, ...]:
    """The names of the columns, with each category's one-hot columns as one."""
    coded = {j for _, places in space.categories for j in places}
    numbers = (name for j, name in enumerate(space.columns) if j not in coded)
    return (*numbers, *dict(space.categories))


def _laid_out(columns: dict[str, Any], space: Space) -> tuple[Features, tuple[Argument, ...]]:
    """The columns of all arguments end to end, and where each argument finds its own."""
    if list(columns.values()) == [None]:
        return None, (Argument(next(iter(columns)), slice(None)),)
    groups = {n: c if isinstance(c, tuple) else (c,) for n, c in columns.items() if c is not None}
    taken = {j for group in groups.values() for c in group for j in space.locate(c, "inputs")}
    rest = tuple(j for j in range(len(space.columns)) if j not in taken)
    features: list[str | int] = []
    inputs = []
    for name, column in columns.items():
        first, is_matrix = len(features), column is None or isinstance(column, tuple)
        features += groups.get(name, rest)
        inputs.append(Argument(name, slice(first, len(features)) if is_matrix else first))
    return tuple(features), tuple(inputs)
