"""Simulated worlds, and the parts from which users build their own."""

from bayesbandits.envs.base import Env, Feedback, Round
from bayesbandits.envs.changing import ruled, switching
from bayesbandits.envs.classification import classification
from bayesbandits.envs.complied_only import complied_only
from bayesbandits.envs.conversions import conversions
from bayesbandits.envs.delayed import delayed
from bayesbandits.envs.missing import missing
from bayesbandits.envs.overriding import Overriding
from bayesbandits.envs.recommender import movielens
from bayesbandits.envs.replay import replay
from bayesbandits.envs.synthetic_problem import synthetic

__all__ = [
    "Env",
    "Feedback",
    "Overriding",
    "Round",
    "classification",
    "complied_only",
    "conversions",
    "delayed",
    "missing",
    "movielens",
    "replay",
    "ruled",
    "switching",
    "synthetic",
]
