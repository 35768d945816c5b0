"""The second paper's script, and the claim that its configuration beats Table 2."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "missing_rewards.py"))


def test_missing_data_name_the_publisher(tmp_path, capsys):
    with pytest.raises(SystemExit):
        EXAMPLE["main"](["--data", str(tmp_path), "--out", str(tmp_path / "out")])
    assert "archive.ics.uci.edu" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_quick_mode_writes_its_results_and_resumes(tmp_path, monkeypatch):
    labels = np.arange(200) % 2
    rows = np.column_stack([labels + 1, np.eye(856, dtype=int)[labels]])
    np.savetxt(tmp_path / "CNAE-9.data", rows, "%d", ",")
    argv = ["--quick", "--only", "cnae9", "--data", str(tmp_path), "--out", str(tmp_path)]
    EXAMPLE["main"](argv)
    first = pd.read_csv(tmp_path / "quick" / "missing-rewards.csv")
    assert (first.query("table == '50% missing'")["mean"] > 0.9).tolist() == [True] * 3
    assert len(list((tmp_path / "quick").glob("*.png"))) == 2

    monkeypatch.setattr(bb, "simulate", lambda *args, **kwargs: pytest.fail("simulated again"))
    EXAMPLE["main"](argv)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "quick" / "missing-rewards.csv"), first)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cnae9", "internet_ads", "warfarin"])
def test_one_configuration_beats_the_paper_at_75_percent_missing(name, data_dir):
    env = bb.envs.classification(*getattr(bb.datasets, name)(data_dir / name), missing=0.75)
    result = bb.simulate(env, EXAMPLE["projected"](bb.models.softmax()), runs=4, seed=1)
    assert result.summary()["mean_reward"].item() > EXAMPLE["PAPER_BEST"][name][2]
