"""Ids, tokens, sparse rows and vectors under the default models."""

import io

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, frozen, interrupted
from scipy import sparse
from scipy.special import expit

import bayesbandits as bb

pytestmark = pytest.mark.filterwarnings("ignore:fit took these columns")


def log_of(context, means, rng, noise=0.5):
    """Uniform proposals, all taken. `means` is (n, 3); `noise` None gives clicks."""
    n, action = len(means), rng.integers(3, size=len(means))
    mean, names = means[np.arange(n), action], np.array(ABC)[action]
    reward = 1.0 * (rng.random(n) < mean) if noise is None else rng.normal(mean, noise)
    return pd.DataFrame(context).assign(proposed=names, taken=names, reward=reward)


def fitted(log, policy=None, **options):
    return bb.Agent(policy or bb.CompTS(), ABC, seed=0, **options).fit(log)


def names(prefix, codes):
    return [f"{prefix}{code}" for code in codes]


def towns(n, seed=0, count=50):
    """A log in which each town has its own best action, and the towns' means (count, 3)."""
    rng, means = np.random.default_rng(seed), np.eye(3)[np.arange(count) % 3]
    town = rng.integers(count, size=n)
    return log_of({"town": names("t", town)}, means[town], rng), means


def play(agent, rounds, seed=0):
    rng, hits = np.random.default_rng(seed), []
    for town in rng.integers(50, size=rounds).tolist():
        decision = agent.decide({"town": f"t{town}"})
        hits.append(decision.action == ABC[town % 3])
        agent.observe(decision, taken=decision.action, reward=rng.normal(hits[-1], 0.5))
    return hits


def test_frequent_levels_are_learned_however_late_they_come():
    rng = np.random.default_rng(0)
    sign = np.append(np.zeros(200), rng.choice([-1.0, 1.0], 19_800))
    town = [*names("once", range(200)), *np.where(sign[200:] > 0, "up", "down")]
    agent = fitted(log_of({"town": town}, np.outer(sign, np.ones(3)), rng))
    found = agent.predict({"town": ["up", "Down ", "never seen"]})
    np.testing.assert_allclose(found.value[:6], [1, 1, 1, -1, -1, -1], atol=0.03)
    widths = (found.value_high - found.value_low).to_numpy()
    assert widths[:6].max() < 0.1 < 0.3 < widths[6:].min()
    weights = agent.weights().loc["a", "mean"]
    assert weights["town=up"] - weights["town=down"] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("noise", [1.0, None], ids=["amounts", "clicks"])
def test_intervals_cover_frequent_and_rare_ids_and_the_sds_are_learned(noise):
    rng, shares = np.random.default_rng(1), 1 / np.arange(1, 3001)
    town = rng.normal(0, 0.5, (3000, 1)) + rng.normal(0, 0.7, (3000, 3)) - 1
    means = expit(town) if noise is None else town
    seen = rng.choice(3000, 40_000, p=shares / shares.sum())
    agent = fitted(log_of({"town": names("t", seen)}, means[seen], rng, noise))
    for some in (np.arange(150), np.arange(2700, 3000)):
        found, truth = agent.predict({"town": names("t", some)}), means[some].ravel()
        covered = (found.reward_if_complied_low < truth) & (truth < found.reward_if_complied_high)
        assert 0.85 < covered.mean() < 0.95
    sds = agent.weights().loc["a", "mean"][["sd(town)", "sd(town:action)"]]
    np.testing.assert_allclose(sds, [0.5, 0.7], atol=0.08)


@pytest.mark.slow
def test_a_column_turns_to_ids_live_and_keeps_every_row():
    agent = bb.Agent(bb.CompTS(), ABC, seed=0)
    early = agent.decide({"town": "t0"})
    assert np.mean(play(agent, 1500)[-300:]) > 0.9
    agent.observe(early, taken=early.action, reward=0.0)
    other, towns = fitted(agent.log()), {"town": names("t", range(50))}
    np.testing.assert_allclose(agent.refit().predict(towns), other.predict(towns), atol=0.02)
    assert agent.log().town.nunique() == 50


def test_an_id_is_learned_between_refits():
    agent, row = fitted(towns(5000)[0]), {"town": "new"}
    for _ in range(128):
        agent.observe(agent.decide(row, allowed=["b"]), taken="b", reward=3.0)
    assert agent._state.engine.state.learned["reward"].fresh.sum() > 64
    assert agent.predict(row).value["b"] == pytest.approx(3, abs=0.1)
    assert agent.predict({"town": "t1"}).value["b"] == pytest.approx(1, abs=0.2)


def test_an_id_that_will_hardly_return_is_not_explored():
    log, _ = towns(3000)
    agent = fitted(log.assign(reward=log.reward + 0.5 * (log.taken == "c")))
    strangers = {"town": names("new", range(500))}
    assert agent.predict(strangers).p_best[:, "c"].mean() < 0.7
    assert np.mean(agent.decide_batch(strangers).actions == "c") > 0.95


def test_folded_rows_keep_their_effects_and_a_half_life_forgets_them():
    log, means = towns(6000)
    whole, folded = fitted(log), fitted(log, bb.CompTS(history=1000))
    assert sum(len(one.rows.y) for one in folded.posterior().values()) <= 1000
    rows = {"town": names("t", range(50))}
    np.testing.assert_allclose(folded.predict(rows).value, whole.predict(rows).value, atol=0.05)
    later, _ = towns(6000, seed=1)
    swapped = pd.concat([log, later.assign(reward=1 - later.reward)], ignore_index=True)
    found = fitted(swapped, bb.CompTS(history=1000, half_life=1000)).predict(rows).value
    assert np.abs(found - (1 - means.ravel())).mean() < 0.15


def test_a_rule_by_id_is_learned_and_an_override_is_worth_what_the_id_is():
    rng = np.random.default_rng(2)
    town = rng.integers(40, size=12_000)
    log = log_of({"town": names("t", town)}, (town % 2 * 10.0)[:, None] + [0, 1, 2], rng)
    is_banned = (log.proposed == "c") & (town < 10)
    agent = fitted(
        log.assign(taken=log.taken.mask(is_banned, "a"), reward=log.reward.mask(is_banned))
    )
    found = agent.predict({"town": ["t2", "t3", "t20"]}).xs("c", level="action")
    np.testing.assert_allclose(found.compliance, [0, 0, 1], atol=0.06)
    np.testing.assert_allclose(found.value, [0, 10, 2], atol=0.7)


def bags(n, rng):
    tokens = np.array([rng.choice(60, 3, replace=False) for _ in range(n)])
    effects = rng.normal(size=(60, 3))
    return tokens, log_of({"x": tokens.tolist()}, effects[tokens].sum(1), rng), effects


def test_lists_dicts_sparse_rows_and_files_give_the_same_effects():
    tokens, log, effects = bags(3000, np.random.default_rng(3))
    agent = fitted(log)
    expected = agent.predict({"x": [4, 9, 20]}).value
    np.testing.assert_allclose(expected, effects[[4, 9, 20]].sum(0), atol=0.25)
    matrix = sparse.csr_array((np.ones(9000), tokens.ravel(), np.arange(0, 9001, 3)))
    row = sparse.csr_array((np.ones(3), [4, 9, 20], [0, 3]), shape=(1, 60))
    for same in (
        {"x": {9, 4, 20}},
        {"x": {"4": 1, "9": 1, 20: 1}},
        {"x": np.array([4, 9, 20])},
        row,
    ):
        np.testing.assert_allclose(agent.predict(same).value, expected)
    for other in (log.assign(x=list(matrix)), pd.read_csv(io.StringIO(log.to_csv(index=False)))):
        np.testing.assert_allclose(fitted(other).predict({"x": [4, 9, 20]}).value, expected)
    batch = agent.decide_batch(matrix[:200])
    assert np.mean(batch.actions == np.array(ABC)[effects[tokens[:200]].sum(1).argmax(1)]) > 0.85
    assert batch[0].to_dict()["context"] == {"x": dict.fromkeys(map(str, sorted(tokens[0])), 1.0)}
    longer = agent.decide({"x": list(range(30))})
    assert agent.observe(longer.to_json(), taken="a", reward=1.0) == "learned"
    assert agent.log().x.iloc[-1] == list(range(30))


def test_a_vector_stays_dense():
    rng = np.random.default_rng(4)
    vectors = rng.normal(size=(500, 2))
    agent = fitted(log_of({"taste": list(vectors)}, vectors[:, [0, 1, 1]], rng))
    assert agent.weights().loc[("a", "taste[0]"), "mean"] == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(agent.predict({"taste": [1.0, -1.0]}).value, [1, -1, -1], atol=0.2)
    agent.fit(log_of({"taste": vectors[::-1].tolist()}, vectors[::-1, [0, 1, 1]], rng))
    with pytest.raises(ValueError, match=r"no column 'taste\[1\]'"):
        agent.decide({"taste": [1.0]})


@pytest.mark.parametrize(
    ("policy", "cell", "message"),
    [
        (bb.CompTS(), ["a", None], "token None"),
        (bb.CompTS(), {"a": "much"}, "where a number is needed"),
        (bb.CompTS(), list(range(5000)), "5,000 tokens"),
        (bb.CompTS(), [0, 1, 1, 0], "make them floats"),
        (bb.LinTS(), ["a", "b"], "only an agent's default models"),
    ],
)
def test_bad_tokens_are_refused(policy, cell, message):
    agent = bb.Agent(policy, ABC)
    before = frozen(agent)
    with pytest.raises(ValueError, match=message):
        agent.decide({"x": cell})
    assert frozen(agent) == before


def test_a_saved_agent_resumes_exactly_and_an_interrupt_loses_nothing():
    agent, file = fitted(towns(2000)[0], bb.CompTS(history=500)), io.BytesIO()
    play(agent, 100)
    agent.save(file)
    loaded = bb.Agent.load(io.BytesIO(file.getvalue()))
    pd.testing.assert_frame_equal(loaded.weights(), agent.weights())
    assert play(loaded, 300, seed=1) == play(agent, 300, seed=1)
    for line in range(1, 3000, 23):
        interrupted(lambda: loaded.decide({"town": "t1"}), line)
        for one in (agent, loaded):
            one.observe(one.decide({"town": "t1"}, allowed=["a"]), taken="a", reward=line % 3)
    left, right = (one.predict({"town": "t1"}).reward_if_complied for one in (agent, loaded))
    np.testing.assert_allclose(left, right, atol=0.01)


def test_evaluate_and_diagnose_see_the_ids():
    (log, _), (other, _) = towns(3000), towns(3000, seed=1)
    agent = fitted(log)
    value = bb.evaluate(agent, other, propensity=1 / 3).summary().value.iloc[0]
    assert value == pytest.approx(1, abs=0.06)
    report = bb.diagnose(agent, log=log, reference=False)
    assert report.safe_to_decide
    assert "takes the effects of ids as given" in str(report)


@pytest.mark.slow
def test_candidates_keep_each_item_as_the_catalogue_changes():
    rng, agent = np.random.default_rng(5), bb.Agent(bb.CompUCB(), seed=0)
    quality, likes = rng.normal(size=60), rng.choice([-1.0, 1.0], 12)
    items = pd.DataFrame({"item": names("i", range(60)), "tags": [["odd"], ["even", "new"]] * 30})
    lost = []
    for _ in range(1500):
        user, offered = rng.integers(12), rng.choice(60, 10, replace=False)
        means = pd.Series(quality[offered] + likes[user] * (offered % 2), offered)
        decision = agent.decide({"user": f"u{user}"}, candidates=items.loc[offered])
        agent.observe(
            decision, taken=decision.action, reward=rng.normal(means[decision.action], 0.5)
        )
        lost.append(means.max() - means[decision.action])
    assert np.mean(lost[-300:]) < 0.08
    best = int(quality.argmax())
    assert agent.weights().loc[f"item=i{best}", "mean"] > 1
    again, file = bb.Agent(bb.CompUCB(), seed=0).fit(agent.log()), io.BytesIO()
    again.save(file)
    inputs = {"context": {"user": "u0"}, "candidates": items.loc[[best, 0]]}
    found = bb.Agent.load(io.BytesIO(file.getvalue())).predict(**inputs)
    np.testing.assert_allclose(found.value, agent.predict(**inputs).value, atol=0.1)


def test_pending_tokens_count_towards_the_bound_on_memory():
    agent = bb.Agent(bb.CompTS(), ABC, seed=0, max_megabytes=1)
    with pytest.warns(UserWarning, match="more than the agent may hold"):
        agent.decide_batch({"x": [list(range(100))] * 2000})
    assert 300 < agent.stats["pending"] < 1000
