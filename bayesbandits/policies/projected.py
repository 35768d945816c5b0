"""Run a policy's models on principal components that are learned from every context."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import embedded, select
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.data.space import Space
from bayesbandits.models.projection import Projection, through
from bayesbandits.online import events
from bayesbandits.online.blockwise import SETTLED_ROWS, Blockwise
from bayesbandits.online.events import Offer
from bayesbandits.online.growth import SomeRows
from bayesbandits.online.learner import (
    Learned,
    Learner,
    Predictor,
    RowLayout,
    State,
    is_folded,
    pooled,
)
from bayesbandits.online.wrapping import Wrapping
from bayesbandits.policies.arguments import RewardPolicy
from bayesbandits.policies.base import Core, Policy, check_policy
from bayesbandits.policies.model_core import ModelCore


class Components(NamedTuple):
    """What the contexts have taught."""

    view: Projection


@dataclass(frozen=True)
class ContextLearner(Learner):
    """Keeps every context, and at each refit their leading components."""

    names: tuple[str, ...]

    def init(self, key: Array) -> Learned:
        return Learned.start(Components(Projection.blank(self.layout.width, self.names)), None, 1)

    def update(self, state: Learned, row: Rows) -> Learned:
        return state.counting(0, row.weight)

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        return state._replace(target=Components(state.target.view.refitted(pooled(data)))), None

    def can_wait(self, state: Learned) -> Any:
        kept, fresh = np.asarray(state.kept)[:, 0], np.asarray(state.fresh)[:, 0]
        return (kept >= SETTLED_ROWS * (len(self.names) + 1)) & (fresh < kept)

    def grown(self, old: Learned, new: Learned, rows: SomeRows) -> tuple[Learned, None]:
        return embedded(old, new), None


@dataclass(frozen=True)
class Reprojecting(Wrapping):
    """Wraps a learner, so that it takes up the latest components before each refit."""

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        view = state.target.view  # folded rows tie it to its present components
        view = select(is_folded(data), view, view.following(needed[0].target.view))
        state = state._replace(target=replace(state.target, view=view))
        return self.inner.refit(state, data, key, *needed[1:])


@dataclass(frozen=True)
class ProjectedCore(Core):
    """Wraps a core whose models see components, and adds the learner of those."""

    inner: ModelCore
    contexts: ContextLearner

    @property
    def models(self) -> dict[str, Predictor]:
        return self.inner.models

    @functools.cached_property
    def learners(self) -> dict[str, Learner]:
        wrapped = {name: Reprojecting.around(one, "contexts") for name, one in self.models.items()}
        return {"contexts": self.contexts, **self.inner.learners, **wrapped}

    @property
    def has_slots(self) -> bool:
        return self.inner.has_slots

    @property
    def credit(self) -> str:
        """Which rounds teach the reward model."""
        return self.inner.credit

    def init(self, key: Array) -> State:
        return self.inner.init(key).having(contexts=self.contexts.init(key))

    def scores(self, state: State, offer: Offer, noise: Array) -> Array:
        return self.inner.scores(state, offer, noise)

    def score_noise(self, state: State) -> int:
        return self.inner.score_noise(state)

    def outlook(self, state: State, offer: Offer, noise: Array) -> dict[str, Array]:
        return self.inner.outlook(state, offer, noise)

    def noise_groups(self, state: State) -> list[int]:
        return self.inner.noise_groups(state)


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

    Examples:
        >>> policy = bb.Projected(bb.CompTS(), components=16)
    """

    policy: Policy
    components: int = 32

    def __post_init__(self) -> None:
        check_policy("policy", self.policy)
        _checks.count("components", self.components)

    def plain(self) -> "Projected":
        """This policy with the plain default models, which are what it always uses."""
        policy = self.policy
        return replace(self, policy=policy.plain()) if isinstance(policy, RewardPolicy) else self

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        width = len(space.columns)
        if width == 0:
            raise ValueError(f"Projected needs features, and there are none. Use {self.policy}.")
        names = tuple(f"component {j + 1}" for j in range(min(self.components, width)))
        core = self.plain().policy.bind(Space(names, space.n_actions))
        if not isinstance(core, ModelCore):
            raise TypeError(
                f"Projected cannot wrap {self.policy}, which learns in a way of its own. Use "
                "bb.CompTS, bb.CompUCB, bb.LinTS, bb.LinUCB or bb.Greedy."
            )
        models: dict[str, Any] = {n: _on_raw(n, m, names, width) for n, m in core.models.items()}
        if "override" in models:
            models["override"] = replace(models["override"], reward=models["reward"])
        contexts = ContextLearner(events.compliance, RowLayout(width, 1), (), names)
        return ProjectedCore(space, core.schedule, replace(core, space=space, **models), contexts)


def _on_raw(name: str, model: Any, names: tuple[str, ...], width: int) -> Blockwise:
    """A learner that was made for the components, on the `width` raw features."""
    passed = int(name == "override")  # its first column is the predicted reward
    if model.columns[passed:] != names:
        raise ValueError(
            f"The {name} model has features={list(model.columns)}, but under Projected it sees "
            "all components. Leave features= out, and choose how many with components=."
        )
    target = through(model.target, Projection.blank(width, model.target.columns, passed))
    layout = model.layout._replace(features=width)
    identity = model.identity, jax.tree.structure(target)
    return replace(model, target=target, layout=layout, identity=identity)
