import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb


@pytest.fixture(scope="module")
def log():
    """The arm "b" seems 0.3 better, but loses 40% of its rewards to the 10% of "a"."""
    rng = np.random.default_rng(0)
    is_b = rng.random(8000) < 0.5
    reward = np.where(rng.random(8000) < 0.1 + 0.3 * is_b, np.nan, rng.normal(0.3 * is_b))
    return pd.DataFrame({"proposed": np.where(is_b, "b", "a"), "reward": reward, "propensity": 0.5})


def sensitivity(log):
    return bb.evaluate("b", log).sensitivity(baseline=bb.evaluate("a", log))


def test_filling_in_the_blanks_at_the_tipping_point_ties_the_arms(log):
    table, arms = sensitivity(log).summary(), log.groupby("proposed")["reward"]
    signs = {"alike": 1, "opposed": log["proposed"].map({"a": 1, "b": -1})}
    for case, sign in signs.items():
        filled = log["reward"].fillna(arms.transform("mean") + sign * table.loc[case, "reversed"])
        assert np.ptp(filled.groupby(log["proposed"]).mean()) < 1e-3
    assert table["reversed"].tolist() == pytest.approx([-0.3 / 0.3, 0.3 / 0.5], rel=0.2)


def test_the_interval_first_touches_zero_at_unsure(log):
    found = sensitivity(log)
    for case, row in found.summary().iterrows():
        assert 0 < row["unsure"] / row["reversed"] < 1
        assert found.at(row["unsure"], case)["low"] == pytest.approx(0, abs=1e-3)
    assert f"unsure at {-found.summary()['unsure'].iloc[0]:.3g} lower" in repr(found)
    figure = found.plot()
    assert [ax.lines[-1].get_xdata()[0] for ax in figure.axes] == found.summary()["unsure"].tolist()
    plt.close(figure)


def test_when_both_arms_lose_as_many_the_nearest_shift_of_either_sign_is_given(log):
    rows = log.fillna(0)
    for seed in range(4):
        lost = np.random.default_rng(seed).random(len(rows)) < 0.3
        found = sensitivity(rows.assign(reward=rows["reward"].mask(lost)))
        size = abs(found.summary().loc["alike", "unsure"])
        assert min(found.at(shift)["low"] for shift in (size, -size)) == pytest.approx(0, abs=1e-3)


def test_with_nothing_missing_nothing_overturns(log):
    found = bb.evaluate("b", log.fillna(0)).sensitivity()
    assert not found.summary()["possible"].any()
    assert "nothing to overturn" in repr(found)
    plt.close(found.plot())
