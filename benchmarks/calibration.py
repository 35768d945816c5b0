"""How often `bb.calibrate` rejects right and wrong posteriors: the table of docs/calibration.md.

python -m benchmarks.calibration
"""

from dataclasses import replace

import numpy as np

import bayesbandits as bb
from benchmarks.resumable import markdown, parser_for, step

FACTORS = {"Exact": 1.0, "Halved": 0.5, "Doubled": 2.0, "0.8×": 0.8}


def rejections(factor: float, features: int, trials: int = 100, simulations: int = 100) -> int:
    """How many of `trials` independent calibrations reject the stretched posterior."""
    model = bb.models.linear(prior_scale=2.0, noise_scale=1.5, intercept=False)
    x = np.random.default_rng(0).normal(size=(30, features))
    method = bb.Tempered(bb.ClosedForm(), factor)
    # Simulations are independent, so slices of one call are separate trials with one compilation.
    every = bb.calibrate(model, x, method, simulations=trials * simulations)
    parts = (slice(i * simulations, (i + 1) * simulations) for i in range(trials))
    return sum(not replace(every, ranks=every.ranks.isel(simulation=part)).ok for part in parts)


def main() -> None:
    """Print the rejections in 100 trials of 100 simulations each."""
    out = parser_for(__doc__, "calibration").parse_args().out
    rows = [
        [str(d)]
        + [str(step(out / f"{d}-{f}.pickle", rejections, f, d)[0]) for f in FACTORS.values()]
        for d in (1, 10)
    ]
    print(markdown(["Features", *FACTORS], rows))


if __name__ == "__main__":
    main()
