"""What `bb.diagnose` returns: a verdict in words, with the numbers and figures behind it."""

import html
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.diagnostics.check import Check, Question, Use
from bayesbandits.diagnostics.fit.checking import Fit
from bayesbandits.diagnostics.screens import Verdict
from bayesbandits.inference.posterior import ActionPosteriors, Posterior

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.figure import Figure

QUESTIONS: dict[Question, str] = {
    "faithful": "Is the approximation faithful?",
    "fit": "Does the model fit?",
}
ANSWERS = {True: "Yes.", False: "No.", None: "Not checked."}
COLOURS = {"ok": "#1a7f37", "fail": "#cf222e", "note": "#9a6700", "not checked": "#6e7781"}


class ModelReport(NamedTuple):
    """One model's posterior, the verdict on each action's block, the worst action, and its fit."""

    posterior: Posterior | ActionPosteriors
    verdicts: dict[Any, Verdict]
    worst: Any
    fit: Fit

    @property
    def blocks(self) -> Mapping[Any, Posterior]:
        """The posterior's blocks."""
        return blocks_of(self.posterior)


def blocks_of(posterior: Posterior | ActionPosteriors) -> Mapping[Any, Posterior]:
    """Each action's posterior; a sole block has the key None."""
    return {None: posterior} if isinstance(posterior, Posterior) else posterior


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of `bb.diagnose`. Print it, or leave it as the last line of a notebook cell.

    Attributes:
        checks: Each check, with its status, finding, advice and numbers.
        models: The evidence on each model, by "reward" and "compliance", or "" for a posterior.
        chances: For an agent, the held and the true action probabilities (2, offers, K).
    """

    checks: list[Check]
    models: dict[str, ModelReport]
    chances: np.ndarray | None = None

    @property
    def faithful(self) -> bool | None:
        """Whether the approximation is close to the posterior; None unless all was checked."""
        statuses = {check.status for check in self._about("faithful")}
        return False if "fail" in statuses else None if "not checked" in statuses else True

    @property
    def fits(self) -> bool | None:
        """Whether the model fits; None unless the predictions of every model were checked."""
        if any(check.status == "fail" for check in self._about("fit")):
            return False
        statuses = {check.status for model in self.models.values() for check in model.fit.checks}
        return True if statuses and "not checked" not in statuses else None

    @property
    def ok(self) -> bool:
        """Whether the approximation is shown to be faithful, and no check of the fit failed."""
        return self.faithful is True and self.fits is not False

    def __bool__(self) -> bool:
        return self.ok

    @property
    def safe_to_decide(self) -> bool | None:
        """Whether no fault that was found misleads decisions; None unless `faithful` is known."""
        return self._is_safe("decisions")

    @property
    def safe_to_quote(self) -> bool | None:
        """Whether no fault that was found spoils intervals; None unless `faithful` is known."""
        return self._is_safe("intervals")

    @property
    def verdict(self) -> str:
        """The headline: what is safe, and why."""
        decide, quote = self.safe_to_decide, self.safe_to_quote
        if decide is None and quote is None:
            return "No verdict: the approximation could not be checked in full."
        if not (decide is False or quote is False):
            basis = (
                ": no fault found" if self.fits else ", if the model fits, which was not checked"
            )
            is_vague = any(check.status == "note" for check in self._about("faithful"))
            caveat = " That holds for its predictions, and not for its parameters." * is_vague
            return f"Safe to decide with, and to quote intervals from{basis}.{caveat}"
        if decide:
            headline = "Safe to decide with, but not to quote intervals from"
        elif quote:
            headline = "Safe to quote intervals from, but not to decide with"
        else:
            headline = "Not safe to decide with, or to quote intervals from"
        reasons = ["the approximation is not faithful"] * (self.faithful is False)
        reasons += ["the model does not fit the data"] * (self.fits is False)
        moved = [c.numbers["distance"] for c in self.checks if "distance" in c.numbers]
        effect = "".join(f" The approximation changes about {d:.0%} of decisions." for d in moved)
        return f"{headline}: {', and '.join(reasons)}.{effect * (self.faithful is False)}"

    @property
    def next_steps(self) -> list[str]:
        """What to do, for the failed checks first."""
        ordered = sorted(self.checks, key=lambda check: check.status != "fail")
        return list(dict.fromkeys(check.advice for check in ordered if check.advice))

    @property
    def numbers(self) -> "pandas.DataFrame":
        """A row for each check: its question, its status and its statistics."""
        import pandas

        rows = [{"question": c.question, "status": c.status, **c.numbers} for c in self.checks]
        return pandas.DataFrame(rows, pandas.Index([c.name for c in self.checks], name="check"))

    def by_action(self, model: str | None = None) -> "pandas.DataFrame":
        """The status and statistics of each action's posterior, for one model."""
        import pandas

        verdicts = self._model(model).verdicts
        rows = [{"status": verdict.status, **verdict.numbers} for verdict in verdicts.values()]
        return pandas.DataFrame(rows, pandas.Index(list(verdicts), name="action"))

    def to_arviz(self, model: str | None = None) -> "xarray.DataTree":
        """The ArviZ tree of the posterior that was checked; by default an agent's reward model."""
        return self._model(model).posterior.to_arviz()

    def plot(self) -> "Figure":
        """A row of panels for each model: faithfulness on the left, and fit on the right."""
        from bayesbandits.diagnostics.report_plot import plot_report

        return plot_report(self.models, self.chances)

    def __repr__(self) -> str:
        lines = [self.verdict]
        for heading, checks in self._sections():
            lines += ["", heading]
            lines += [_wrap(f"[{c.status}] {c.name}: {c.finding}") for c in checks]
        if steps := self.next_steps:
            lines += ["", "Next:", *(_wrap(f"- {step}") for step in steps)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        cell = '<td style="text-align:left;vertical-align:top;{}">{}</td>'
        parts = [f"<p><b>{html.escape(self.verdict)}</b></p><table>"]
        for heading, checks in self._sections():
            parts.append(f'<tr><th colspan="3" style="text-align:left">{heading}</th></tr>')
            for check in checks:
                style = f"color:{COLOURS[check.status]};font-weight:bold;white-space:nowrap"
                texts = (cell.format("", html.escape(text)) for text in (check.name, check.finding))
                parts += ["<tr>", cell.format(style, check.status), *texts, "</tr>"]
        parts.append("</table>")
        if steps := "".join(f"<li>{html.escape(step)}</li>" for step in self.next_steps):
            parts.append(f"<p><b>Next</b></p><ul>{steps}</ul>")
        # Notebooks would read text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _is_safe(self, use: Use) -> bool | None:
        if any(check.status == "fail" and use in check.spoils for check in self.checks):
            return False
        return None if any(c.status == "not checked" for c in self._about("faithful")) else True

    def _sections(self) -> list[tuple[str, list[Check]]]:
        answers = {"faithful": self.faithful, "fit": self.fits}
        return [(f"{text} {ANSWERS[answers[q]]}", self._about(q)) for q, text in QUESTIONS.items()]

    def _about(self, question: Question) -> list[Check]:
        return [check for check in self.checks if check.question == question]

    def _model(self, model: str | None) -> ModelReport:
        if not self.models:
            raise ValueError(f"There is no posterior behind this report. {self.checks[0].finding}")
        model = next(iter(self.models)) if model is None else model
        _checks.one_of("model", model, list(self.models))
        return self.models[model]


def _wrap(text: str) -> str:
    return textwrap.fill(text, 96, initial_indent="  ", subsequent_indent="    ")
