"""Inference methods, and the parts from which users build their own."""

from bayesbandits.inference.base import Belief, Inference
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.beliefs.particles import Particles

__all__ = ["Belief", "Gaussian", "Inference", "Particles"]
