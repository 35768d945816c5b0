"""Any of NumPyro's MCMC kernels, run where the posterior has about unit scale."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import default_key, is_numpyros
from bayesbandits.data.rows import Data
from bayesbandits.inference import frames
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.models.target import Target


@dataclass(frozen=True)
class MCMC:
    """Draws from a NumPyro kernel, such as `BarkerMH`, `SA`, `ESS` or your own.

    Passing the kernel's class as `inference` is short for `MCMC(kernel)`. The chains start around
    one mode. A policy warms them up again at each refit, and reweights their draws in between.

    Args:
        kernel: A kernel's class, or a function such as `partial(NUTS, max_tree_depth=6)`, that
            takes `potential_fn=`.
        draws: Draws kept from each chain in `bb.fit`.
        warmup: Adaptation steps of each chain in `bb.fit`.
        chains: The number of chains. An ensemble kernel gets at least four for each parameter.
        particles: The number of draws that a policy keeps.
        refit_warmup: Adaptation steps of each chain at a refit.
        thinning: A refit keeps one draw in this many.

    Examples:
        >>> from numpyro.infer import BarkerMH
        >>> policy = bb.CompTS(inference={"compliance": bb.MCMC(BarkerMH, thinning=20)})
    """

    kernel: Any
    draws: int = 1000
    warmup: int = 500
    chains: int = 4
    particles: int = 128
    refit_warmup: int = 100
    thinning: int = 8

    def __post_init__(self) -> None:
        for name in ("draws", "warmup", "chains", "particles", "refit_warmup", "thinning"):
            _checks.count(name, getattr(self, name))
        try:
            self.kernel(potential_fn=jnp.sum)
        except TypeError as error:
            raise TypeError(
                f"kernel must be a class such as numpyro.infer.BarkerMH, or a function that makes "
                f"a kernel from potential_fn=, got {self.kernel!r}: {error}"
            ) from None

    @property
    def shareable(self) -> bool:
        """Whether equal methods may share compiled code: not with a user's own kernel."""
        return is_numpyros(self.kernel)

    def init(self, target: Target, key: Array) -> Particles:
        """Draws from the prior."""
        return Particles.from_prior(target, self.particles, key)

    def refit(self, target: Target, data: Data, belief: Particles, key: Array) -> Particles:
        """Run short chains from some of the current draws."""
        start_key, pick_key, key = jax.random.split(key, 3)
        frame, u = frames.resumed_chains(target, data, belief, start_key)
        chains = self._chains(target)
        # Resampling makes copies, which an ensemble could never pull apart.
        u = jnp.resize(u[:: max(1, len(u) // chains)], (chains, target.size))
        u += 0.1 * jax.random.normal(pick_key, u.shape)
        length = -(-self.particles // chains) * self.thinning
        z, _ = self._run(target, data, frame, u, self.refit_warmup, length, key)
        kept = z[:, self.thinning - 1 :: self.thinning].reshape(-1, target.size)
        return Particles.of(kept[: self.particles])

    def fit(self, target: Target, data: Data, key: Array) -> Particles:
        """Run whole chains, and keep them apart for R-hat."""
        start_key, key = jax.random.split(key)
        frame, u = frames.fresh_chains(target, data, self._chains(target), start_key)
        z, info = self._run(target, data, frame, u, self.warmup, self.draws, key)
        return Particles.of(z.reshape(-1, target.size), len(z), **info)

    def _chains(self, target: Target) -> int:
        if not self.kernel(potential_fn=jnp.sum).is_ensemble_kernel:
            return self.chains
        return max(self.chains + self.chains % 2, 4 * target.size)

    def _run(
        self, target: Target, data: Data, frame: Gaussian, u: Array, warmup: int, n: int, key: Array
    ) -> tuple[Array, dict[str, Array]]:
        """Draws z (chains, n, size) from starts u (chains, size), and any divergences."""
        data = target.compressed(data)
        kernel = self.kernel(potential_fn=lambda u: -target.log_posterior(frame.draw(u), data))

        def step(state: Any, _: None) -> tuple[Any, tuple[Array, dict[str, Array]]]:
            state = kernel.sample(state, (), {})
            info = {"diverging": state.diverging} if "diverging" in kernel.default_fields else {}
            return state, (getattr(state, kernel.sample_field), info)

        def run(start: tuple[Array, Array]) -> Any:
            state = kernel.init(start[1], warmup, start[0], (), {})
            trace = jax.lax.scan(step, state, length=warmup + n)[1]
            return jax.tree.map(lambda values: values[warmup:], trace)

        starts = u, jax.random.split(default_key(key), len(u))
        if kernel.is_ensemble_kernel:
            drawn, info = run(starts)[0].swapaxes(0, 1), {}
        else:
            drawn, info = jax.lax.map(run, starts)
        return frame.mean + drawn @ frame.factor.T, info
