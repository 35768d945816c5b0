"""Run `bb.check` on every inference method that is meant to be right, and fail if one does.

python -m benchmarks.conformance [NAME ...]
"""

from numpyro.infer import BarkerMH
from numpyro.infer.autoguide import AutoLowRankMultivariateNormal

import bayesbandits as bb
from benchmarks.resumable import parser_for, step

METHODS = {
    "SMC": bb.SMC(),
    "Langevin": bb.Langevin(),
    "Pathfinder": bb.Pathfinder(),
    "Bootstrap": bb.Bootstrap(),
    "Tempered": bb.Tempered(bb.Laplace(), scale=1.1),
    "MCMC": bb.MCMC(BarkerMH),
    "SVI-low-rank": bb.SVI(AutoLowRankMultivariateNormal),
    "SVI": bb.SVI(),
    "Laplace": bb.Laplace(),
    "EP": bb.EP(),
    "HMC": bb.HMC(),
    "Auto": bb.Auto(),
}


def main() -> None:
    parser = parser_for(__doc__, "conformance")
    parser.add_argument("names", nargs="*", default=list(METHODS))
    options, failed = parser.parse_args(), []
    for name in options.names:
        report, seconds = step(options.out / name, bb.check, METHODS[name])
        print(f"{name} ({seconds:.0f} CPU s): {report}", flush=True)
        if not report.ok:
            failed.append(name)
    if failed:
        parser.exit(1, f"Failed: {', '.join(failed)}\n")


if __name__ == "__main__":
    main()
