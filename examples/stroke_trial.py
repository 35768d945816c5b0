"""Real non-compliance: aspirin in the International Stroke Trial. This is no medical advice.

    python examples/stroke_trial.py IST_corrected.csv

19,435 patients were assigned at random to take or to avoid aspirin; about 5% did the opposite,
and some outcomes are missing. The data: Sandercock, Niewada and Czlonkowska (2011),
https://doi.org/10.7488/ds/104, under the ODC-By licence.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import bayesbandits as bb

ARMS = {"Y": "aspirin", "N": "none"}
INDEPENDENT = {1: 0.0, 2: 0.0, 3: 1.0, 4: 1.0}  # OCCODE: dead, dependent, or neither
# Only what was known at randomisation.
CONTEXT = {"AGE": "age", "RSBP": "pressure", "RDELAY": "delay", "RCONSC": "awake", "STYPE": "type"}
PATIENT = {"age": 72, "pressure": 160, "delay": 12, "awake": "F", "type": "PACS"}


def as_log(trial: pd.DataFrame) -> pd.DataFrame:
    """A row for each patient, shuffled. The reward is being alive and independent at 6 months."""
    log = trial[list(CONTEXT)].rename(columns=CONTEXT)
    log["id"] = range(len(log))
    log["proposed"] = trial["RXASP"].map(ARMS)
    log["taken"] = trial["DASP14"].str.upper().map(ARMS)  # any other code becomes unknown
    log["reward"] = trial["OCCODE"].map(INDEPENDENT)  # any other code becomes missing
    log["propensity"] = 0.5
    return log.sample(frac=1, random_state=0)


def compare_arms(log: pd.DataFrame) -> pd.DataFrame:
    """Assigning aspirin to all, less assigning it to none."""
    return bb.evaluate("aspirin", log).summary(baseline=bb.evaluate("none", log))


def study(log: pd.DataFrame, path: Path) -> dict[str, Any]:
    """Fit on half of the patients, diagnose, evaluate on the other half, save and load."""
    train, test = log[: len(log) // 2], log[len(log) // 2 :]
    agent = bb.Agent(bb.CompTS(reward=bb.models.logistic()), list(ARMS.values()), seed=0).fit(train)
    learned = bb.evaluate(agent, test)
    agent.save(path)
    as_treated = log.groupby("taken")["reward"].mean()
    return {
        "The agent": agent,
        "Its diagnosis": bb.diagnose(agent, log=train),
        "Aspirin less none, by assignment": compare_arms(log),
        "The effect of taking it": bb.effect(log, "aspirin"),
        "The same by treatment received (confounded)": as_treated["aspirin"] - as_treated["none"],
        "The agent on new patients": learned,
        "The agent less aspirin for all": learned.summary(baseline=bb.evaluate("aspirin", test)),
        "One patient, from the saved agent": bb.Agent.load(path).predict(PATIENT).T,
    }


def main() -> None:
    """Print each step's result."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", type=Path, help="the trial's table")
    parser.add_argument("--save", type=Path, default=Path("results/stroke_trial.bb"))
    args = parser.parse_args()
    columns = [*CONTEXT, "RXASP", "DASP14", "OCCODE"]
    trial = pd.read_csv(args.csv, usecols=columns, encoding="latin-1")
    args.save.parent.mkdir(parents=True, exist_ok=True)
    with pd.option_context("display.precision", 4):
        for title, result in study(as_log(trial), args.save).items():
            print(f"## {title}\n{result}\n")


if __name__ == "__main__":
    main()
