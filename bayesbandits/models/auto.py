"""The description of the default model. `inference.additive` fits it."""

from dataclasses import dataclass

from bayesbandits import _checks


@dataclass(frozen=True)
class Additive:
    """The model that `auto` describes."""

    smooth: bool | None = None

    def __post_init__(self) -> None:
        _checks.one_of("smooth", self.smooth, (None, True, False))

    def __repr__(self) -> str:
        return "auto()" if self.smooth is None else f"auto(smooth={self.smooth})"


def auto(*, smooth: bool | None = None) -> Additive:
    """The default model: η(x, a) = shared(x) + deviation(a, x), with nothing to set.

    Each of the two terms is a level, a slope for each column, and a smooth function of all
    columns. How large each of those six parts may be is learned from the data, so actions are
    pooled as far as they prove alike, and the model bends as far as the evidence allows.

    The likelihood follows the outcomes: logistic for 0 and 1; a logistic chance times an amount
    where at least half are 0; otherwise Gaussian, with a noise scale for each action. A few wild
    values are clipped. In a policy, it also notices when an action changes.

    Args:
        smooth: Whether to have the smooth term. None: yes, except for candidates.

    Examples:
        >>> import numpy as np
        >>> x = np.linspace(-3, 3, 200)
        >>> post = bb.fit(bb.models.auto(), {"x": x}, x**2)
        >>> post.quantile({"x": [0.0, 2.0]}, 0.5).round(1) + 0.0
        array([0., 4.])
    """
    return Additive(smooth)
