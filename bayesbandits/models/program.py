"""A user's model as frozen functions of one row, checked once for each distinct model.

Nothing runs the user's function afterwards, so editing it, or an array that it closes over,
changes no running agent.
"""

import contextlib
import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from bayesbandits._backend import Trace, as_key, default_key, mapped, pick, seed_words, to_numpy
from bayesbandits.models import guard
from bayesbandits.models.binding import Binding
from bayesbandits.models.contract import FEW, Outline
from bayesbandits.models.outcome import (
    PROBES,
    Form,
    Outcome,
    form_of,
    is_active,
    outcome_site,
    plain,
    read,
)
from bayesbandits.models.tracing import Run, Site, at, can_sample, is_factor, run_one

PRIOR_DRAWS = 16_384
WORDS = np.zeros(2, np.uint32)


@dataclass(frozen=True)
class Density:
    """A model's log density and sites. Two are equal if they compute the same.

    Attributes:
        log_priors: From z, the log density of each site of the prior, and the log Jacobian.
        log_likelihoods: From (z, x, y, action), the log density of each site of a row.
        is_possible: From the same, whether each observed value lies in its site's support.
        facts: From the same, all that `guard` checks.
        whole: NumPyro's own density of a few rows.
        site: The name of the outcome's site, if one site describes it.
        distribution: That site's distribution; only its type and constants can be used.
    """

    log_priors: Trace
    log_likelihoods: Trace
    sites: Trace
    row_sites: Trace
    is_possible: Trace
    facts: Trace
    whole: Trace
    levels: tuple[int, ...]
    n_actions: int | None
    sample_prior: Trace = field(compare=False)
    outline: Outline = field(compare=False)
    site: str | None = field(compare=False)
    distribution: Any = field(compare=False)


class Findings(NamedTuple):
    """What running a model on numbers has shown.

    Attributes:
        center: The median (size,) of the prior.
        scale: Half the width of its central 68%.
        example: A row (x, y, action) that the model can take.
        indexed_by: Which of "x" and "action" the model may index an array with.
    """

    center: np.ndarray
    scale: np.ndarray
    form: Form
    example: tuple[Any, ...]
    indexed_by: set[str]


@dataclass(frozen=True)
class Program:
    """All of a model's frozen functions.

    Attributes:
        response: From (z, x, action), the mean and variance of y and whether that mean exists.
        sample_y: From those and two seed words, a draw of y; None if y cannot be simulated.
        no_mean: Why the model has no mean response, if it has none.
        support: The constraint on y, if it is fixed and y is observed as it is.
    """

    density: Density
    response: Trace
    sample_y: Trace | None = field(compare=False)
    findings: Findings = field(compare=False)
    no_mean: str | None = field(compare=False)
    support: Any = field(compare=False)
    binding: Binding = field(compare=False)

    @property
    def outline(self) -> Outline:
        """The names and shapes of the sites."""
        return self.density.outline


def freeze(binding: Binding, outline: Outline) -> Program:
    """Trace a model and check it. Call it in float64, inside `numpyro_alone`."""
    density = _density(binding, outline)
    findings = _examine(density)
    form, site = findings.form, density.site
    z, (x, _, action) = np.zeros(outline.size), findings.example

    def outcome(z: Array, x: Array, action: Array) -> tuple[Run, Outcome]:
        def reading(y: Any) -> Any:
            return read(run_one(binding, at(z), x, y, action), outline, site or "")

        run = run_one(binding, at(z), x, form.anchors[0], action)
        chance = jnp.exp(reading(form.anchors[0]).rest) if form.kind == "hurdle" else 1.0
        distribution = plain(run.sites[site]["fn"]) if site else None
        return run, Outcome(form, distribution, lambda y: reading(y).value, chance)

    def response(z: Array, x: Array, action: Array) -> tuple[Any, ...]:
        run, raw = outcome(z, x, action)
        moments = jnp.array(jnp.nan), jnp.array(jnp.nan), jnp.array(False)
        # NumPyro lacks some quantiles, and needs TensorFlow Probability for others.
        with contextlib.suppress(NotImplementedError, ImportError):
            moments = moments if form.problem else raw.moments()
        if not outline.has_mean_site:
            return moments
        mean = run.values["mean"].astype(float).reshape(())
        return mean, moments[1], jnp.isfinite(mean)

    def sample_y(z: Array, x: Array, action: Array, words: Array) -> Array:
        return outcome(z, x, action)[1].sample(default_key(as_key(words)))

    respond, sampler = Trace(response, z, x, action), None
    if form.kind != "censored" and not form.problem:
        with contextlib.suppress(Exception):  # fits and decisions need no sampler
            sampler = Trace(sample_y, z, x, action, WORDS)
    no_mean = None if _has_mean(density, respond) else _why_no_mean(density, form)
    support = plain(density.distribution).support if form.is_identity else None
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(support)):
        support = None
    return Program(density, respond, sampler, findings, no_mean, support, binding)


def _density(binding: Binding, outline: Outline) -> Density:
    z, row = np.zeros(outline.size), (np.ones(len(binding.levels)), np.float64(1), np.int64(0))
    runs: list[Run] = []

    def everything(z: Array, x: Array, y: Array, action: Array) -> dict[str, Any]:
        runs.append(run := run_one(binding, at(z), x, y, action))
        terms = {name: run.log_prob(name) for name in run.of_type("sample")}
        observed = [run.sites[name] for name in outline.likelihood]
        is_possible = [_is_possible(site) for site in observed if not is_factor(site)]
        return {
            "facts": guard.Facts.of(run, terms, outline, outcome_site(run, outline)),
            "jacobian": sum(run.jacobians.values()),
            "sites": {name: run.values[name] for name in outline.reported},
            "is_possible": jnp.all(jnp.array([y.astype(binding.outcome.kind) == y, *is_possible])),
        }

    def log_priors(z: Array) -> tuple[dict[str, Array], Array]:
        found = model(z, *row)
        terms = found["facts"].terms
        return {n: terms[n] for n in terms if n not in outline.likelihood}, found["jacobian"]

    def log_likelihoods(*arguments: Array) -> dict[str, Array]:
        terms = model(*arguments)["facts"].terms
        return {name: terms[name] for name in outline.likelihood}

    def row_sites(*arguments: Array) -> dict[str, Array]:
        values = model(*arguments)["facts"].values
        return {name: values[name].squeeze(axis) for name, axis in outline.per_row.items()}

    def facts(z: Array, *row: Array) -> guard.Facts:
        found = model(z, *row)["facts"]
        return found._replace(terms=found.terms | prior(z)[0])

    def sample_prior(words: Array) -> Array:
        keys = iter(jax.random.split(as_key(words), len(outline.latents)))

        def draw(site: Site, transform: Any, shape: tuple[int, ...]) -> Array:
            key, sample_shape = next(keys), site["kwargs"]["sample_shape"]
            if not can_sample(site):
                return jax.random.normal(key, shape)
            return transform.inv(site["fn"].sample(key, sample_shape))

        # Vague priors draw values that round to the edge of their support.
        return jnp.nan_to_num(run_one(binding, draw, *row).z, posinf=30.0, neginf=-30.0)

    model = Trace(everything, z, *row)
    prior, site = Trace(log_priors, z), outcome_site(runs[0], outline)
    return Density(
        prior,
        Trace(log_likelihoods, z, *row),
        Trace(lambda z: model(z, *row)["sites"], z),
        Trace(row_sites, z, *row),
        Trace(lambda *arguments: model(*arguments)["is_possible"], z, *row),
        Trace(facts, z, *row),
        guard.whole(binding, outline, FEW),
        binding.levels,
        binding.n_actions,
        Trace(sample_prior, WORDS),
        outline,
        site,
        runs[0].sites[site]["fn"] if site else None,
    )


def _is_possible(site: Site) -> Array:
    value = jnp.asarray(site["value"])
    return ~is_active(site) | jnp.all(plain(site["fn"]).support(value) & jnp.isfinite(value))


@functools.lru_cache(maxsize=64)
def _examine(density: Density) -> Findings:
    """Take the moments of the prior, and check the model on made-up rows."""
    outline, site = density.outline, density.site

    def draw() -> Array:
        keys = jax.random.split(as_key(seed_words(0)), PRIOR_DRAWS)
        return jax.vmap(density.sample_prior)(jax.random.key_data(keys))

    low, center, high = np.quantile(to_numpy(jax.jit(draw)()), [0.1587, 0.5, 0.8413], axis=0)
    table = guard.probes(density.levels, density.n_actions)
    found = guard.evaluate(density.facts, guard.points(center), table)
    rows = guard.telling_rows(found, outline)
    guard.compare(pick(found, np.s_[:, rows]), density.whole, pick(table, rows), outline)
    guard.check_edges(found, site)
    if site is None:
        form = Form(problem=f"no one site of {list(outline.on_outcome)} gives y a distribution")
    else:
        readings = jax.tree.map(lambda a: a[[0, 3]].reshape(-1, len(PROBES)), found.reading)
        with np.errstate(all="ignore"):
            form = form_of(readings, site, density.distribution)
    example = pick(table, rows[0])
    checked = checkify.checkify(density.log_likelihoods, checkify.index_checks)
    errors = Trace(lambda *arguments: jax.tree.leaves(checked(*arguments)[0]), center, *example)
    indexed_by = set().union(*errors.reads("z", "x", "y", "action")) & {"x", "action"}
    return Findings(center, np.maximum((high - low) / 2, 1e-12), form, example, indexed_by)


@functools.lru_cache(maxsize=64)
def _has_mean(density: Density, response: Trace) -> bool:
    """Whether the mean response exists for some latents and features."""
    x, _, action = pick(guard.probes(density.levels, density.n_actions), np.s_[:: len(PROBES)])
    function = mapped(response, (None, 0, 0), (0, None, None))
    return bool(np.any(function(guard.points(_examine(density).center), x, action)[2]))


def _why_no_mean(density: Density, form: Form) -> str:
    if density.outline.has_mean_site:
        return "Site 'mean' is not finite. It must hold the mean outcome of each row."
    kind = type(plain(density.distribution)).__name__ if density.site else ""
    cause = form.problem or f"the {kind} of site {density.site!r} gives y no known, finite mean"
    return (
        f"The model has no mean response to predict or maximise: {cause}. Add "
        "numpyro.deterministic('mean', ...) with the quantity to use for each row, such as its "
        "expected outcome or its median."
    )
