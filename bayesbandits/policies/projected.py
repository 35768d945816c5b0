"""Run a policy's models on principal components that are learned from every context."""

from dataclasses import dataclass, fields, replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import select
from bayesbandits.data.rows import Data, Rows
from bayesbandits.data.space import Space
from bayesbandits.models.adapter import adapt
from bayesbandits.models.builtin import linear
from bayesbandits.models.projection import Projection, through
from bayesbandits.online.deferred import DeferredLearner
from bayesbandits.online.learner import Learned, Learner, is_folded, pooled
from bayesbandits.policies.base import Core, Event, Policy, check_policy
from bayesbandits.policies.model_core import ModelCore
from bayesbandits.policies.override import OverrideLearner
from bayesbandits.policies.replacements import ReplacementLearner


class ContextLearner(Learner):
    """Keeps every context, and at each refit their components as the view of its target.

    It has no outcome. Its model is a placeholder that lets it share the history and schedule.
    """

    @property
    def is_exact(self) -> bool:
        return False

    def update(self, state: Learned, row: Rows) -> Learned:
        return state._replace(fresh=state.fresh + row.weight)

    def refit(self, state: Learned, data: Data, key: Array, *needed: Learned) -> Learned:
        view = state.target.view.refitted(pooled(data))
        return state._replace(target=replace(state.target, view=view))

    def noise_size(self, state: Learned) -> int:
        return 0


def _reprojected(state: Learned, data: Data, contexts: Learned) -> Learned:
    """`state` on the latest components, unless folded rows tie it to its present ones."""
    view = state.target.view
    view = select(is_folded(data), view, view.following(contexts.target.view))
    return state._replace(target=replace(state.target, view=view))


class ProjectedLearner(Learner):
    """A learner that takes up the latest components whenever it refits on its raw rows."""

    needs = ("contexts",)

    @property
    def is_exact(self) -> bool:
        return False

    def refit(self, state: Learned, data: Data, key: Array, *needed: Learned) -> Learned:
        return super().refit(_reprojected(state, data, needed[0]), data, key)


class ProjectedReplacement(ProjectedLearner, ReplacementLearner):
    """The same for a reward learner that also uses replacements."""


class ProjectedOverride(OverrideLearner):
    """The same for the learner of the override value."""

    needs = ("reward", "contexts")  # type: ignore[assignment]

    def refit(self, state: Learned, data: Data, key: Array, *needed: Learned) -> Learned:
        return super().refit(_reprojected(state, data, needed[1]), data, key, needed[0])


KINDS: dict[type, type[Learner]] = {
    Learner: ProjectedLearner,
    DeferredLearner: ProjectedLearner,
    ReplacementLearner: ProjectedReplacement,
    OverrideLearner: ProjectedOverride,
}


@dataclass(frozen=True)
class ProjectedCore(ModelCore):
    """A `ModelCore` with one more learner, of the contexts."""

    contexts: Any = None

    @property
    def learners(self) -> dict[str, Learner]:
        return {"contexts": self.contexts} | super().learners

    def rows(self, event: Event) -> dict[str, Rows]:
        seen = Rows(event.x, jnp.zeros(()), event.action, event.compliance_weight)
        return super().rows(event) | {"contexts": seen}


@dataclass(frozen=True)
class Projected:
    """Let a policy's models see the features through their leading principal components.

    The components come from all rounds so far, with or without a reward, and are brought up to
    date at each refit. So a missing reward still teaches which features go together, and nothing
    is imputed. A round costs O(d r) in place of O(d²). What lies outside the components is lost:
    a rare flag that matters needs more of them, or no projection.

    The models' columns are "component 1", "component 2", ..., of total variance 1.

    Args:
        policy: A policy made of models, such as `bb.CompTS()` or `bb.LinUCB()`.
        components: The number r of components; no more than there are features are used.
    """

    policy: Policy
    components: int = 32

    def __post_init__(self) -> None:
        check_policy("policy", self.policy)
        _checks.count("components", self.components)

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        width = len(space.columns)
        if width == 0:
            raise ValueError(f"Projected needs features, and there are none. Use {self.policy}.")
        names = tuple(f"component {j + 1}" for j in range(min(self.components, width)))
        narrow = Space(names, space.n_actions)
        core = self.policy.bind(narrow)
        if type(core) is not ModelCore or any(type(m) not in KINDS for m in core.learners.values()):
            raise TypeError(
                f"Projected cannot wrap {self.policy}, which learns in a way of its own. Use "
                "bb.CompTS, bb.CompUCB, bb.LinTS, bb.LinUCB or bb.Greedy."
            )
        parts: dict[str, Any] = {f.name: getattr(core, f.name) for f in fields(core)}
        for name, learner in core.learners.items():
            columns = learner.target.columns
            passed = int(isinstance(learner, OverrideLearner))  # its first is the predicted reward
            if columns[passed:] != names:
                raise ValueError(
                    f"The {name} model has features={list(columns)}, but under Projected it sees "
                    "all components. Leave features= out, and choose how many with components=."
                )
            target = through(learner.target, Projection.blank(width, columns, passed))
            method = None if isinstance(learner, DeferredLearner) else learner.inference
            parts[name] = KINDS[type(learner)].of(target, method, space)
        placeholder = through(adapt(linear(1.0, 1.0), narrow), Projection.blank(width, names))
        contexts = ContextLearner.of(placeholder, None, replace(space, n_actions=None))
        return replace(ProjectedCore(**parts), space=space, contexts=contexts)
