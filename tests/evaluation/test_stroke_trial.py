import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "stroke_trial.py"))


@pytest.fixture(scope="module")
def log(data_dir):
    return EXAMPLE["as_log"](pd.read_csv(data_dir / "ist" / "IST.csv.gz", low_memory=False))


def test_codes_outside_the_codebook_become_unknown():
    columns = {"RXASP": [*"YYNN"], "DASP14": ["y", "U", None, "Y"], "OCCODE": [4, 0, 9, 2]}
    log = EXAMPLE["as_log"](
        pd.DataFrame(columns | dict.fromkeys(EXAMPLE["CONTEXT"], 1))
    ).sort_index()
    assert log["taken"].fillna("?").tolist() == ["aspirin", "?", "?", "aspirin"]
    np.testing.assert_array_equal(log["reward"], [1, np.nan, np.nan, 0])


def test_the_arms_differ_as_in_the_trials_own_table(log):
    assert (len(log), log["reward"].isna().sum()) == (19_435, 150)
    shares, sizes = np.array([3639 / 9639, 3521 / 9646]), np.array([9639, 9646])
    gap = EXAMPLE["compare_arms"](log).loc["snips"]
    assert gap["value"] == pytest.approx(shares[0] - shares[1], abs=5e-4)
    assert gap["se"] == pytest.approx(np.sqrt(np.sum(shares * (1 - shares) / sizes)), rel=0.02)


def test_the_complier_effect_is_walds_ratio_from_the_counts(log):
    for rows, within in [(log.dropna(subset=["taken", "reward"]), 1e-6), (log, 2e-4)]:
        took = rows["taken"].map({"aspirin": 1.0, "none": 0.0})
        gaps = (
            rows.assign(took=took).groupby("proposed")[["reward", "took"]].mean().diff(-1).iloc[0]
        )
        found = bb.effect(rows, "aspirin", context=[]).summary().loc["complier", "value"]
        assert found == pytest.approx(gaps["reward"] / gaps["took"], abs=within)


@pytest.mark.slow
def test_the_whole_study(log, tmp_path):
    found = EXAMPLE["study"](log, tmp_path / "agent.bb")
    assert found["Its diagnosis"].faithful
    assert found["The agent on new patients"].ok
    assert found["The agent on new patients"].decisions == 9718
    assert abs(found["The agent less aspirin for all"]["value"]).max() < 0.02
    before = found["The agent"].predict(EXAMPLE["PATIENT"]).T
    pd.testing.assert_frame_equal(found["One patient, from the saved agent"], before)
