"""Gaussian stand-ins for 0/1 observations, by matching moments. They serve NumPy and JAX alike."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandits._backend import once

# sigmoid(η) = Σ share · Φ(slope · η), to within 5e-5: a least-squares fit on 0 ≤ η ≤ 12.
MIXTURE = ((0.25578, 0.905426), (0.583137, 0.576373), (0.161083, 0.363621))


class Site(NamedTuple):
    """The factor exp(shift · η − precision · η² / 2) of a linear predictor η."""

    precision: Any
    shift: Any


def matched(mean: Any, variance: Any, y: Any, blur: Any = 0.0) -> Site:
    """The site that gives N(mean, variance) the moments that observing y under sigmoid(η) would.

    `blur` is the variance of a further part of η, which is averaged over.
    """
    xp, own, variance = _library(mean), variance, variance + blur
    log_chance, slope, bend = _rare_outcome(-xp.abs(mean), variance)
    odds = 1 / xp.expm1(xp.minimum(-log_chance, 700))
    is_rare = (mean < 0) == (y > 0.5)
    score = xp.where(is_rare, slope, -odds * slope) * xp.where(mean < 0, 1.0, -1.0)
    bend = xp.where(is_rare, bend, score**2 + odds * (slope**2 - bend))
    bend = xp.minimum(xp.maximum(bend, 0), 0.999 / (variance + 1e-300))
    return Site(bend / (1 - bend * own), (bend * mean + score) / (1 - bend * own))


def rematched(site: Site, mean: Any, variance: Any, y: Any, weight: Any, blur: Any = 0.0) -> Site:
    """`matched` against the marginal N(mean, variance) without one copy of the row's own `site`."""
    xp = _library(mean)
    own = xp.minimum(xp.minimum(weight, 1), 0.95 / (site.precision * variance + 1e-300))
    rest = 1 - own * site.precision * variance
    return matched((mean - own * site.shift * variance) / rest, variance / rest, y, blur)


def chance(mean: Any, variance: Any) -> Any:
    """E sigmoid(η) for η ~ N(mean, variance)."""
    xp = _library(mean)
    rare = xp.exp(_rare_outcome(-xp.abs(mean), variance)[0])
    return xp.where(mean < 0, rare, 1 - rare)


def _rare_outcome(mean: Any, variance: Any) -> tuple[Any, Any, Any]:
    """L = log E sigmoid(η) for a mean of at most 0, dL/dmean, and −d²L/dmean².

    The mixture has no relative accuracy far below 0, so there it is evaluated on the other side:
    E sigmoid(η) = exp(mean + variance / 2) · E sigmoid(η − 2 mean − variance).
    """
    xp = _library(mean)
    if xp is np:
        from scipy.special import erfc

        stored: Any = np.asarray
    else:
        erfc, stored = jax.lax.erfc, once
    is_far = mean < -variance / 2
    at = xp.where(is_far, -mean - variance, mean)
    share, slope = np.transpose(MIXTURE).reshape(2, -1, *[1] * at.ndim)
    rate = stored(1 / xp.sqrt(slope**-2 + variance))
    density = stored(share / math.sqrt(2 * math.pi) * rate * xp.exp(-0.5 * (rate * at) ** 2))
    value = 1e-300 + sum(stored(share / 2 * erfc(-math.sqrt(0.5) * rate * at)))
    first, second = sum(density) / value, sum(density * rate**2) * at
    log_chance = xp.log(value) + xp.where(is_far, mean + variance / 2, 0.0)
    return log_chance, xp.where(is_far, 1 - first, first), first**2 + second / value


def _library(array: Any) -> Any:
    return array.__array_namespace__()
