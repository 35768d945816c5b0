import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special, stats

import bayesbandits as bb

ENV = bb.envs.synthetic(2, 5)
KNOWN_NOISE = bb.models.linear(prior_scale=1.0, noise_scale=1.0, intercept=False)


POLICIES = {
    "exact": bb.LinTS(reward=KNOWN_NOISE),
    "narrow": bb.LinTS(reward=KNOWN_NOISE, inference=bb.Tempered(bb.Laplace(), 0.4), refit_every=1),
    "uniform": bb.Uniform(),
}


@pytest.fixture(scope="module")
def tracked():
    return bb.track(ENV, POLICIES, rounds=60, runs=4, seed=3, at=[5, 20])


def test_an_exact_posterior_has_no_error(tracked):
    row = tracked.summary().loc["exact"]
    assert row["reward_sd_ratio"] == pytest.approx(1, abs=0.03)
    assert row["reward_coverage"] == pytest.approx(0.9, abs=0.01)
    assert row["reward_mean_error"] < 0.08
    assert 0.5 < row["action_distance"] / row["action_noise"] < 2
    assert row["measured"] == 1


def test_a_known_distortion_is_measured_at_every_stop(tracked):
    narrow = tracked.data.sel(policy="narrow", model="reward")
    assert list(narrow["round"]) == [5, 20, 60]
    np.testing.assert_allclose(narrow["sd_ratio"], 0.4, rtol=0.12)
    np.testing.assert_allclose(narrow["coverage"], 2 * stats.norm.cdf(0.4 * 1.645) - 1, atol=0.05)
    assert narrow["mean_error"].max() < 0.12  # so the refit that was due has been done
    table = tracked.summary(at=5)
    assert table["action_distance"]["narrow"] > 5 * table["action_distance"]["exact"]
    assert table["value_coverage"]["narrow"] < table["value_coverage"]["exact"]


def test_tracking_changes_no_decision(tracked):
    policies = {name: POLICIES[name] for name in ("exact", "uniform")}
    regret = bb.simulate(ENV, policies, 60, 4, seed=3).data["regret"].sel(round=[5, 20, 60])
    np.testing.assert_allclose(tracked.data["regret"].sel(policy=list(policies)), regret)


def test_a_policy_without_a_posterior_has_only_its_costs(tracked):
    row = tracked.summary().loc["uniform"]
    assert set(row.dropna().index) == {"regret", "regret_se", "seconds", "measured"}
    assert row["measured"] == 0


def test_the_figure_and_the_text(tracked):
    figure = tracked.plot()
    figure.canvas.draw()
    line = figure.axes[4].lines[1]
    np.testing.assert_allclose(line.get_ydata(), 0.4, rtol=0.1)
    assert [text.get_text() for text in figure.legends[0].texts] == [*POLICIES, "reward model"]
    plt.close(figure)
    assert repr(tracked).startswith("Tracking of 4 runs of 60 rounds")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"at": [100]}, "at holds 100"),
        ({"at": [0]}, "A round of at"),
        ({"reference": True}, "reference must be"),
        ({"policies": {}}, "policies is empty"),
        ({"env": "synthetic"}, "env must be"),
    ],
)
def test_refuses_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bb.track(**{"env": ENV, "policies": bb.LinTS(), "rounds": 60} | arguments)


@pytest.mark.slow
def test_named_actions_that_nearly_always_comply_show_laplace_off_centre():
    class Followed:
        def reset(self, key):
            return np.zeros(())

        def offer(self, world, t, key):
            return bb.envs.Round(np.ones(1), np.ones(2))

        def respond(self, world, drawn, action):
            return bb.envs.Feedback(action, 1.0)

    compliance = bb.models.logistic(prior_scale=10.0, intercept=False)
    reward = bb.models.linear(prior_scale=0.1, prior_mean=1.0, noise_scale=1.0, intercept=False)
    policy = bb.CompTS(reward=reward, compliance=compliance, inference=bb.Laplace(), refit_every=1)
    row = bb.track(Followed(), policy, rounds=20, runs=2, at=[]).summary().iloc[0]
    # Each action has about ten rows, which all comply. Laplace's median is the mode.
    odds = np.linspace(-10, 60, 7001)
    density = special.softmax(10 * special.log_expit(odds) - odds**2 / 200)
    low, median, high = np.interp(special.ndtr([-1, 0, 1]), density.cumsum(), odds)
    error = 2 * (median - odds[density.argmax()]) / (high - low)
    assert row["compliance_mean_error"] == pytest.approx(error, abs=0.1)
    assert row["reward_mean_error"] < 0.1
    assert row["measured"] == 1
