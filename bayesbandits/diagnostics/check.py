"""One finding of `bb.diagnose`."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "fail", "note", "not checked"]
Question = Literal["faithful", "fit"]
Use = Literal["decisions", "intervals"]

# A fault must be both beyond chance and large enough to matter: with many rows, all are the first.
# This is the chance of a false alarm in one check, over all its actions, features and pairs.
LEVEL = 0.004
MOST_WIDTH = 3.0  # sds that are wrong by more than this factor mislead exploration too


@dataclass(frozen=True)
class Check:
    """One question put to one model, and its answer.

    Attributes:
        question: "faithful" is about the inference, and "fit" about the model.
        name: What was checked, such as "compliance posterior".
        status: "ok"; "fail"; "note", a finding that does this policy no harm; or "not checked".
        finding: What was found, in words.
        advice: The next step, if there is one.
        numbers: The statistics behind the finding.
        spoils: What a failure makes unsafe: "decisions", "intervals" or both.
    """

    question: Question
    name: str
    status: Status
    finding: str
    advice: str = ""
    numbers: dict[str, float] = field(default_factory=dict)
    spoils: tuple[Use, ...] = ("decisions", "intervals")


def spoiled(decisions: Any) -> tuple[Use, ...]:
    """Intervals, and perhaps decisions."""
    return ("decisions", "intervals") if decisions else ("intervals",)


def p_text(p_value: float) -> str:
    """A p-value in words."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
