"""Built-in NumPyro models, and the adapter from any model to pure functions."""

from bayesbandits.models.adapter import custom
from bayesbandits.models.auto import auto
from bayesbandits.models.binding import ModelError
from bayesbandits.models.builtin import linear, logistic, poisson
from bayesbandits.models.softmax import softmax

__all__ = ["ModelError", "auto", "custom", "linear", "logistic", "poisson", "softmax"]
