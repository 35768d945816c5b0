"""The arguments that policies with models share, and the learners that those call for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from bayesbandits import _checks
from bayesbandits.data.space import Space
from bayesbandits.inference.additive.frame import BINARY
from bayesbandits.inference.choice import as_method
from bayesbandits.inference.methods.ep import EP
from bayesbandits.models.adapter import adapt, check_model
from bayesbandits.models.auto import Additive
from bayesbandits.models.binding import ModelError
from bayesbandits.models.builtin import linear, logistic
from bayesbandits.online import events
from bayesbandits.online.additive import AdditiveLearner
from bayesbandits.online.blockwise import Blockwise
from bayesbandits.online.events import Lesson
from bayesbandits.online.learner import Predictor
from bayesbandits.online.schedule import LONGEST_GAP, Schedule
from bayesbandits.online.sparse import SparseLearner
from bayesbandits.policies.model_core import ModelCore, Rule
from bayesbandits.policies.override import OverrideLearner
from bayesbandits.policies.replacements import ReplacementLearner
from bayesbandits.policies.reporting import as_chances, corrected
from bayesbandits.policies.sparse_core import SparseCore
from bayesbandits.policies.worth import WorthLearner

WATCHFUL_GAP = 64  # the most events before a model that watches for change may act on one
PLAIN: dict[str, Any] = {"reward": linear(), "compliance": logistic()}


@dataclass(frozen=True, kw_only=True, repr=False)
class RewardPolicy:
    """The arguments of every policy with a reward model.

    Args:
        reward: A model of the reward. None: `bb.models.auto()` for named actions under a policy
            that models compliance, if no other method than EP is named; else `bb.models.linear()`,
            which for candidates without text under such a policy also withstands wild values.
        inference: One method for all models, or a dict by "reward" and "compliance". None: each
            model's default.
        half_life: The observed rounds after which a row weighs half. None never forgets.
        history: The most rows kept for refits; older ones fold into a Gaussian summary.
        refit_every: Run the inference method after every so many reports, and leave its output
            untouched in between. None: refit as the data grow, and update in between.
        reporting: The chance that a reward is reported, by its size, such as `{0: 1.0, 1: 0.1}`.
            It is linear in between and level beyond. None: it does not depend on the size.
    """

    learns_form: ClassVar[bool] = False  # whether the default model is `auto`, not a plain one

    reward: Any = None
    inference: Any = field(default=None, hash=False)
    half_life: float | None = None
    history: int = Schedule.history
    refit_every: int | None = None
    reporting: Any = None

    def __post_init__(self) -> None:
        if self.reporting is not None:
            object.__setattr__(self, "reporting", as_chances(self.reporting))
        Schedule(self.half_life, self.history, self.refit_every)
        models = [name for name in ("reward", "compliance") if hasattr(self, name)]
        if isinstance(self.inference, Mapping):
            for name in self.inference:
                _checks.one_of("A key of inference", name, models)
            object.__setattr__(self, "inference", dict(self.inference))
        for name in models:
            check_model(name, self._model(name))
            if isinstance(getattr(self, name), Additive) and not self._suits_auto(name):
                raise ValueError(
                    f"{name}=auto() has inference and refits of its own. Leave out inference= and "
                    "refit_every= for it, or use bb.models.linear() or logistic()."
                )
            if self._method(name) is not None:
                as_method(self._method(name))

    def __repr__(self) -> str:
        default = type(self)()
        given = (f.name for f in fields(self) if getattr(self, f.name) != getattr(default, f.name))
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in given)})"

    def plain(self) -> Self:
        """This policy with `linear` and `logistic` for the models that were left to default."""
        left = (name for name in PLAIN if getattr(self, name, False) is None)
        return replace(self, **{name: PLAIN[name] for name in left})

    @property
    def is_auto(self) -> bool:
        """Whether every model is `auto` or left to it, and so learns ids, slots and delays."""
        return all(isinstance(self._model(name), Additive) for name in PLAIN if hasattr(self, name))

    def core(self, space: Space, rule: Rule) -> ModelCore:
        """The core that applies `rule` to this policy's models."""
        return corrected(self._core(space, rule), self.reporting)

    def _core(self, space: Space, rule: Rule) -> ModelCore:
        reward = self._learner("reward", space, self._lesson)
        gap = WATCHFUL_GAP if reward.is_flexible else LONGEST_GAP
        schedule = Schedule(self.half_life, self.history, self.refit_every, gap)
        return (SparseCore if space.has_ids else ModelCore)(space, schedule, rule, reward)

    @property
    def _lesson(self) -> Lesson:
        return events.reward_of_taken

    def _method(self, name: str) -> Any:
        return self.inference.get(name) if isinstance(self.inference, dict) else self.inference

    def _suits_auto(self, name: str) -> bool:
        return self.refit_every is None and isinstance(self._method(name), EP | None)

    def _model(self, name: str) -> Any:
        if (model := getattr(self, name)) is not None:
            return model
        return Additive() if self.learns_form and self._suits_auto(name) else PLAIN[name]

    def _is_bounded(self, name: str, space: Space) -> bool:
        """Whether a plain model with limits stands in for `auto`, as for candidates of numbers."""
        is_default = getattr(self, name) is None and isinstance(self._model(name), Additive)
        return is_default and space.n_actions is None and space.ids is None

    def _learner(self, name: str, space: Space, lesson: Lesson) -> Predictor:
        model = PLAIN[name] if self._is_bounded(name, space) else self._model(name)
        if isinstance(model, Additive):
            dense = AdditiveLearner.of(
                model, space, lesson, BINARY if name == "compliance" else None
            )
            if space.ids is None or not space.has_ids:
                return dense
            return SparseLearner.beside(dense, space.ids, list(PLAIN).index(name))
        updates = self.refit_every is None
        return Blockwise.of(adapt(model, space), self._method(name), space, lesson, updates)


@dataclass(frozen=True, kw_only=True, repr=False)
class CompliancePolicy(RewardPolicy):
    """The further arguments of every policy that models compliance.

    Args:
        compliance: A model of 0/1 compliance. None: `bb.models.auto()` as for the reward, or else
            `bb.models.logistic()`.
        override_value: The worth b of an overridden round. None learns it; 0 is the paper's.
        credit: "complied" learns the reward model from complied rounds only, which is right
            even if whatever causes overrides also moves rewards. "taken" credits every reward
            to the action taken, as the paper does: faster, but biased under such confounding.
            "checked" is "complied", except that a linear model of candidates also learns from
            recent replacements while they agree with the complied rounds.
    """

    learns_form: ClassVar[bool] = True

    compliance: Any = None
    override_value: float | None = None
    credit: str = "checked"

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.one_of("credit", self.credit, ("checked", "complied", "taken"))
        if self.override_value is not None:
            _checks.finite("override_value", self.override_value)

    def _core(self, space: Space, rule: Rule) -> ModelCore:
        core = super()._core(space, rule)
        compliance = self._learner("compliance", space, events.compliance)
        if not compliance.target.is_binary:
            raise ModelError(
                "Site 'y' of the compliance model must take exactly 0 and 1. Use "
                "bb.models.logistic(), or a model whose 'y' is a Bernoulli."
            )
        reward: Any = core.reward
        if self.credit == "checked" and space.n_actions is None and reward.is_linear:
            reward = ReplacementLearner.replacing(reward)
        bounded = tuple(name for name in PLAIN if self._is_bounded(name, space))
        core = replace(core, reward=reward, compliance=compliance, credit=self.credit)
        core = replace(core, bounded=bounded + ("override",) * ("reward" in bounded))
        if self.override_value is None:
            reward = reward.dense if reward.takes_ids else reward
            if reward.is_flexible and space.n_actions:
                return replace(core, override=WorthLearner.beside(reward, space))
            updates = self.refit_every is None
            return replace(core, override=OverrideLearner.beside(reward, space, updates))
        return replace(core, override_value=float(self.override_value))

    @property
    def _lesson(self) -> Lesson:
        return events.reward_of_taken if self.credit == "taken" else events.reward_if_complied
