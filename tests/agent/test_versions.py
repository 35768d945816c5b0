"""Files written by every version open whole. `saved/make.py` wrote them and what they held."""

import io
import json

import numpyro
import numpyro.distributions as dist
import pytest
from agent.saved import make

import bayesbandits as bb
from bayesbandits.agent.storage import container

QUICK = ("named", "candidates", "windows", "uniform")
FILES = [
    pytest.param(path, id=path.stem, marks=() if path.stem[3:] in QUICK else pytest.mark.slow)
    for path in sorted(make.FOLDER.glob("*.bb"))
]


def opened(path):
    own = {"reward": make.pooled} if "own-model" in path.stem else {}
    clock = None if path.stem[3:] in ("named", "candidates") else make.clock
    expected = json.loads(path.with_suffix(".json").read_text())
    return bb.Agent.load(path, clock=clock, **own), expected


@pytest.mark.parametrize("path", FILES)
def test_a_file_opens_with_its_decisions_and_beliefs(path):
    agent, expected = opened(path)
    found = make.record(agent, expected["inputs"])
    assert found["stats"].items() >= expected["stats"].items()
    for name in {"actions", "columns"} & expected.keys():
        assert found[name] == expected[name]
    if "log" in expected:
        for row, saved in zip(found["log"], expected["log"], strict=True):
            assert row.items() >= saved.items()
    # Predictions are averages of draws, whose noise a later version may lay out differently.
    for name in {"value", "value_low", "value_high"} & expected.keys():
        assert found[name] == pytest.approx(expected[name], abs=0.05, rel=0.05)
    if "value_after_refit" in expected:
        refitted = agent.refit().predict(**expected["inputs"]).value.tolist()
        noise = 0.1 if any(method in path.stem for method in ("hmc", "svi", "auto")) else 0
        assert refitted == pytest.approx(expected["value_after_refit"], abs=0.05 + noise)
    assert agent.observe("pending", reward=1.0) in ("learned", "waiting")
    for decision in expected.get("next", ()):
        agent.observe(decision, taken=decision["action"], reward=1.0)
        assert agent.log().id.iloc[-1] == decision["id"]
    assert agent.decide(**expected["inputs"]).action in (agent.actions or range(3))


def test_the_present_version_has_a_fixture():
    assert list(make.FOLDER.glob(f"v{container.VERSION}-*.bb"))


def without_a_mean(x, y=None, *, action, n_actions):
    effect = numpyro.sample("effect", dist.Normal(0, 2).expand([n_actions]).to_event(1))
    slope = numpyro.sample("slope", dist.Normal(0, 2))
    numpyro.sample("y", dist.Cauchy(effect[action] + slope * x[:, 0], 1), obs=y)


def with_other_sites(x, y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Normal()), 1), obs=y)


def test_an_old_file_whose_model_is_refused_keeps_everything_for_a_mended_one():
    path = make.FOLDER / "v1-lints-own-model.bb"
    sound, expected = opened(path)
    with pytest.warns(UserWarning, match="mended model"):
        stalled = bb.Agent.load(path, reward=without_a_mean, clock=make.clock)
    for call in (stalled.decide, stalled.predict):
        with pytest.raises(bb.ModelError, match="mended model"):
            call(**expected["inputs"])
    for agent in (sound, stalled):
        assert agent.observe("pending", reward=123.0) == "learned"
    assert (stalled.stats, stalled.log().to_csv()) == (sound.stats, sound.log().to_csv())
    stalled.save(file := io.BytesIO())
    mended = bb.Agent.load(io.BytesIO(file.getvalue()), reward=make.pooled)
    rows = sorted(sound.refit().posterior().rows.y)
    assert 123 in rows and sorted(mended.posterior().rows.y) == rows
    with pytest.warns(UserWarning, match=r"refitted on the saved rows.*summary of \d+ older"):
        other = bb.Agent.load(io.BytesIO(file.getvalue()), reward=with_other_sites)
    learned = [one.rows.y for one in other.posterior().values()]
    assert sorted(y for some in learned for y in some) == rows
    assert (other.predict(**expected["inputs"]).value > 10).tolist() == [123 in y for y in learned]


def test_an_old_file_loads_with_the_policy_written_as_it_was():
    agent = bb.Agent.load(make.FOLDER / "v1-named.bb", policy=bb.CompTS(history=16))
    assert agent.policy == bb.CompTS(history=16).plain()
