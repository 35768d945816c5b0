"""The checks that only an agent has: of its decisions, and of confounded overrides."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import pick
from bayesbandits.agent import fitting
from bayesbandits.agent.state import AgentState
from bayesbandits.data.rows import Rows
from bayesbandits.diagnostics.check import Check
from bayesbandits.diagnostics.faithfulness import RUN_NUTS, Verdict
from bayesbandits.diagnostics.predictions import pointwise
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.events import Offer
from bayesbandits.policies.base import Core, best

OFFERS, DRAWS = 32, 4096
MOST_DISTANCE = 0.05  # halving the sds of a close contest gives about 0.1
MOST_ROUNDS, LEAST_ROUNDS = 5000, 10
LEVEL = 0.005


class Past(NamedTuple):
    """Recent offers (32, ...), and recent rounds whose taken action and reward are known.

    Attributes:
        rounds: The features of the taken action, the reward, and that action.
        complied: Whether each of those rounds followed the proposal.
    """

    offers: Offer | None
    rounds: Rows
    complied: np.ndarray

    @classmethod
    def of_log(cls, state: AgentState, log: Any, columns: Mapping[str, Any]) -> "Past":
        """From a table in the form that `Agent.fit` reads."""
        events = fitting.read(state, log, **columns)
        if len(events.encoder.terms) != len(state.encoder.terms):
            raise ValueError(
                "log has features that the agent has not met. Fit it on the log first."
            )
        known = np.flatnonzero((events.taken >= 0) & ~np.isnan(events.reward))[-MOST_ROUNDS:]
        taken, offers = events.taken[known], None
        if len(events) and events.offers is not None:
            offers = Offer(*events.candidates(_spaced(len(events))))
        elif len(events):
            offers = Offer(events.features(_spaced(len(events))), None)
        rows = Rows(events.features(known, taken), events.reward[known], taken, np.ones(len(known)))
        return cls(offers, rows, taken == events.proposed[known])


def offers_like(state: AgentState, past: Past, posteriors: Sequence[Posterior], seed: int) -> Any:
    """Offers to compare decisions on; where none were kept, ones made of the models' rows."""
    offers = past.offers
    if offers is None:
        x = np.concatenate([posterior.rows.x[-MOST_ROUNDS:] for posterior in posteriors])
        if not len(x):
            return None
        shape = (OFFERS, 8) if state.actions is None else (OFFERS,)
        offers = Offer(np.random.default_rng(seed).choice(x, shape), np.ones((OFFERS, 8), bool))
    if state.actions is None:
        return offers
    return Offer(offers.x, np.tile(state.actions.active, (OFFERS, 1)))


def _spaced(count: int) -> np.ndarray:
    return np.linspace(max(0, count - 1000), count - 1, OFFERS).astype(int)


def check_decisions(
    core: Core, held: Any, verdicts: Mapping[str, Sequence[Verdict]], offers: Any, seed: int
) -> tuple[Check, np.ndarray | None]:
    """Compare each action's chance of being best under the held and the true posteriors.

    That chance is Thompson sampling's action probability. A rule with no randomness would flip on
    any near tie, so it is judged by the same chance.

    Returns:
        The check, and both sets of chances (2, offers, K) if they were computed.
    """
    name = "action probabilities"
    loose = {k: each for k, each in verdicts.items() if not all(v.is_exact for v in each)}
    if not loose or offers is None:
        reason = "No model has learned a row yet" if loose else "Every posterior is exact"
        return Check("faithful", name, "not checked" if loose else "ok", f"{reason}."), None
    true, rng = held, np.random.default_rng(seed)
    for model, each in loose.items():
        if len(truths := [v.truth for v in each if v.truth is not None]) < len(each):
            finding = f"There are no trustworthy {model} draws to compare with."
            unasked = not any("reference_rhat" in verdict.numbers for verdict in each)
            return Check("faithful", name, "not checked", finding, RUN_NUTS * unasked), None
        z: Any = np.array([z[np.linspace(0, len(z) - 1, DRAWS // 2).astype(int)] for z in truths])
        beliefs = jax.vmap(Particles.of)(z)
        true = true.having(**{model: held.learned[model]._replace(beliefs=beliefs)})
    chances = np.array(
        [
            _chances(core, state, offers, rng.standard_normal((DRAWS, core.outlook_noise(state))))
            for state in (held, true)
        ]
    )
    distance = abs(chances[0] - chances[1]).sum(1).mean() / 2
    # What sampling alone would give: from the held particles, if any, from DRAWS held draws, and
    # from about DRAWS / 3 independent true ones.
    particles = min(v.numbers.get("ess", np.inf) for each in loose.values() for v in each)
    middle, variance = chances.mean(0), 1 / particles + 4 / DRAWS
    floor = np.sqrt(middle * (1 - middle) * variance * 2 / np.pi).sum(1).mean() / 2
    by_nuts = all("reference_rhat" in v.numbers or v.is_exact for e in loose.values() for v in e)
    finding = (
        f"They differ from those under {'reference NUTS' if by_nuts else 'the true posterior'} in "
        f"{distance:.1%} of decisions; sampling noise alone gives about {floor:.1%}."
    )
    numbers = {"distance": distance, "noise": floor}
    if distance - floor <= MOST_DISTANCE:
        return Check("faithful", name, "ok", finding, "", numbers), chances
    advice = f"Use bb.HMC(particles=512) for the {' and '.join(loose)} model."
    return Check("faithful", name, "fail", finding, advice, numbers), chances


@jax.jit(static_argnums=0)
def _chances(core: Core, state: Any, offers: Offer, noise: Array) -> Array:
    def share(offer: Offer, noise: Array) -> Array:
        value = core.outlook(state, offer, noise)["value"]
        wins = best(jnp.where(offer.allowed, value, -np.inf))
        return wins / wins.sum()

    def add(total: Array, batch: Array) -> tuple[Array, None]:
        shares = jax.vmap(jax.vmap(share, (0, None)), (None, 0))(offers, batch)
        return total + shares.sum(0), None

    batches = noise.reshape(DRAWS // 64, 64, noise.shape[1])
    return jax.lax.scan(add, jnp.zeros(offers.allowed.shape), batches)[0] / DRAWS


def check_confounding(
    core: Any, past: Past, rewards: Sequence[Posterior], labels: Sequence[Any] | None, seed: int
) -> Check:
    """Test whether a taken action pays the same when it was proposed as when it was imposed.

    Rewards are compared as residuals from the reward model, so the features are allowed for. Each
    named action is tested apart, because opposite biases would cancel.
    """
    from scipy import stats

    name, rounds = "overrides", past.rounds
    group = rounds.action if labels else np.zeros_like(rounds.action)
    found = []
    for k in np.unique(group):
        complied = past.complied[group == k]
        if (fewer := min(complied.sum(), (~complied).sum())) >= LEAST_ROUNDS:
            posterior = rewards[k if len(rewards) > 1 else 0]
            gap, error = _residual_gap(posterior, pick(rounds, group == k), complied, seed)
            found.append((2 * stats.t.sf(abs(gap) / error, fewer - 1), gap, error, k))
    if not found:
        finding = (
            f"It needs {LEAST_ROUNDS} complied and {LEAST_ROUNDS} overridden rounds in which the "
            "same action was taken and its reward is known."
        )
        advice = "If the agent was fitted on a log, pass it: bb.diagnose(agent, log=log)."
        return Check("fit", name, "not checked", finding, advice * (not len(group)))
    p_value, gap, error, k = min(found)
    p_value = min(1.0, p_value * len(found))
    numbers = {"rows": len(group), "p_value": p_value, "gap": gap, "gap_se": error}
    subject = f"Action {labels[k]!r}" if labels else "A taken action"
    size = f"{abs(gap):.2g} ± {error:.2g} {'more' if gap > 0 else 'less'}"
    if p_value > LEVEL:
        finding = (
            f"No sign of confounding: the largest gap is {size} when imposed (p = {p_value:.2g})."
        )
        return Check("fit", name, "ok", finding, "", numbers)
    finding = (
        f"{subject} pays {size} when an override imposes it than when it was proposed. Whatever "
        "causes overrides seems to move rewards too."
    )
    if getattr(core, "credit", "taken") != "taken":
        finding += " This policy takes each action's reward from complied rounds, and is safe."
        return Check("fit", name, "note", finding, "", numbers)
    advice = "Use bb.CompTS() or bb.CompUCB(), with credit= left at its default."
    return Check("fit", name, "fail", finding, advice, numbers)


def _residual_gap(
    posterior: Posterior, rows: Rows, complied: np.ndarray, seed: int
) -> tuple[float, float]:
    """The mean residual of overridden rounds less that of complied ones, and its error."""
    means = pointwise(posterior.target, posterior.unconstrained(1000, seed), rows, seed).mean
    sizes = np.array([(~complied).sum(), complied.sum()])
    contrast = np.where(complied, -1 / sizes[1], 1 / sizes[0])
    residuals = rows.y - means.mean(0)
    apart = np.array([residuals[~complied].var(ddof=1), residuals[complied].var(ddof=1)])
    # A small group of rare rewards may show no variance at all, so the pooled one is a floor.
    sampling = max(apart @ (1 / sizes), np.average(apart, weights=sizes) * (1 / sizes).sum())
    return residuals @ contrast, np.sqrt(sampling + np.var(means @ contrast) + 1e-300)
