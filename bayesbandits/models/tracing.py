"""Run a user's NumPyro model at given latent values, and read its sites."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from bayesbandits.models.binding import Binding, ModelError

Site = dict[str, Any]
# The unconstrained value of a latent site, from the site, its transform and that value's shape.
Choose = Callable[[Site, Any, tuple[int, ...]], Array]


class Run(NamedTuple):
    """One pass through a model.

    Attributes:
        sites: NumPyro's trace.
        free: The unconstrained value of each latent site, in the model's order.
        jacobians: The log Jacobian of each latent site's constraint.
    """

    sites: dict[str, Site]
    free: dict[str, Array]
    jacobians: dict[str, Array]

    @property
    def z(self) -> Array:
        """The flat unconstrained vector."""
        return jnp.concatenate([jnp.ravel(value) for value in self.free.values()])

    @property
    def values(self) -> dict[str, Array]:
        """Every latent and deterministic site."""
        return {
            name: jnp.asarray(site["value"])
            for name, site in self.sites.items()
            if name in self.free or site["type"] == "deterministic"
        }

    def of_type(self, kind: str) -> dict[str, Site]:
        """The sites of one of NumPyro's types, such as "sample" or "param"."""
        return {name: site for name, site in self.sites.items() if site["type"] == kind}

    def log_prob(self, name: str) -> Array:
        """What a sample site adds to the log joint density, without a Jacobian."""
        site = self.sites[name]
        # A latent lies in its support by construction, and some supports are costly to check.
        with numpyro.validation_enabled(site["is_observed"]):
            log_prob = site["fn"].log_prob(site["value"])
        return jnp.sum(log_prob * (1.0 if site["scale"] is None else site["scale"]), dtype=float)


def run(binding: Binding, choose: Choose, x: Array, y: Array, action: Array) -> Run:
    """Run the model on n rows. Call it inside `numpyro_alone`."""
    latents = _Latents(choose)
    with handlers.trace() as sites, handlers.seed(rng_seed=0), latents:
        binding(x, y, action)
    return Run(sites, latents.free, latents.jacobians)


def run_one(binding: Binding, choose: Choose, x: Any, y: Any, action: Any) -> Run:
    """Run the model on one row."""
    return run(binding, choose, *(jnp.asarray(part)[None] for part in (x, y, action)))


def at(z: Array) -> Choose:
    """Read the latent sites, in order, from the flat vector z."""
    rest = [z]

    def choose(site: Site, transform: Any, shape: tuple[int, ...]) -> Array:
        head, rest[0] = jnp.split(rest[0], [math.prod(shape)])
        return head.reshape(shape)

    return choose


def layers(distribution: Any) -> Iterator[Any]:
    """A distribution, and in turn each one that it wraps."""
    yield distribution
    if hasattr(distribution, "base_dist"):
        yield from layers(distribution.base_dist)


def can_sample(site: Site) -> bool:
    """Whether a latent site's distribution is proper, so that its draws follow its density."""
    improper = dist.ImproperUniform | dist.MaskedDistribution
    return not any(isinstance(layer, improper) for layer in layers(site["fn"]))


def is_factor(site: Site) -> bool:
    """Whether a sample site comes from `numpyro.factor`."""
    return any(isinstance(layer, dist.Unit) for layer in layers(site["fn"]))


class _Latents(Messenger):
    """Gives each latent site its value, and refuses the sites that no method can serve."""

    def __init__(self, choose: Choose) -> None:
        super().__init__()
        self.choose = choose
        self.free: dict[str, Array] = {}
        self.jacobians: dict[str, Array] = {}

    def process_message(self, site: Site) -> None:
        name = site.get("name", "")
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ModelError(f"Plate {name!r} subsamples. Drop its subsample_size.")
        if site["type"] != "sample" or site["is_observed"]:
            return
        if site.get("_control_flow_done"):
            raise ModelError(
                f"Site {name!r} is a latent inside NumPyro's scan or cond. Sample all its steps "
                "beforehand, as one vector, and pass them through jnp.cumsum or jax.lax.scan."
            )
        if site["fn"].support.is_discrete:
            raise ModelError(
                f"Site {name!r} is a discrete latent, which has no gradient. Sum it out, for "
                "example with dist.MixtureSameFamily; if it is the outcome, give it obs=y."
            )
        transform = biject_to(site["fn"].support)
        shape = transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))
        self.free[name] = free = self.choose(site, transform, shape)
        site["value"] = transform(free)
        self.jacobians[name] = jnp.sum(transform.log_abs_det_jacobian(free, site["value"]))
