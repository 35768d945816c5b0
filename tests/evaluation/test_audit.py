import io
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

import bayesbandits as bb
from benchmarks import known_logs

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def shop():
    return known_logs.shop(0)


@pytest.fixture(scope="module")
def report(shop):
    return bb.audit(shop[0], by="plan")


def ruled(rule, n=4000, pay=lambda t: 0, seed=0):
    """Where `rule` holds, "b" is replaced by "a", which pays 1 less. `hidden` is not logged."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.normal(size=(n, 6)), columns=[*"uvwxy", "hidden"])
    log = log.assign(city=rng.choice(list("pqrs"), n), proposed=rng.choice(["a", "b"], n))
    log["taken"] = log["proposed"].mask(rule(log.assign(coin=rng.random(n))), "a")
    log["reward"] = (log["taken"] == "b") + pay(log) + rng.normal(0, 0.5, n)
    return log.drop(columns="hidden")


def only(log, **options):
    return bb.audit(log, **options).summary().iloc[0]


def assert_near(row, truth, within):
    assert abs(row["cost"] - truth) < 0.8 * (row["high"] - row["low"]) < within, row


def test_each_rule_of_the_shop(shop, report):
    (log, cost), table = shop, report.summary()
    assert table["basis"].to_dict() == {
        "cap": "adjusted",
        "age": "extrapolated",
        "outage": "measured",
    }
    for reason, row in table.iterrows():
        own = log["reason"] == reason
        assert_near(row, cost[own].mean(), 1.1 if reason == "age" else 0.25)
        assert row["lifting"] == pytest.approx(row["cost"] * own.mean())
        assert row["missing"] == pytest.approx(log["reward"][own].isna().mean())
        wilson = stats.binomtest(own.sum(), len(log)).proportion_ci(method="wilson")
        assert row[["share_low", "share_high"]].tolist() == pytest.approx(wilson, rel=1e-3)
    assert table["replaced_by"].tolist() == ["email", "email", bb.BLOCKED]
    assert not table["confounding"].any()


def test_every_view_adds_up_to_the_total(shop, report):
    log, cost = shop
    for view in "reason", "action", "plan", "time":
        assert report.summary(view)["lifting"].sum() == pytest.approx(report.total["lifting"])
        assert report.summary(view)["overrides"].sum() == cost.count()
    assert report.total["lifting_low"] < cost.sum() / len(log) < report.total["lifting_high"]
    shares = cost.notna().groupby(log["plan"]).mean()
    assert report.summary("segment")["share"].to_dict() == pytest.approx(shares.to_dict())
    expected = log.groupby("reason")[["proposed", "taken"]].value_counts(normalize=True)
    assert report.replacements()["share"].to_dict() == pytest.approx(expected.to_dict())


@pytest.mark.parametrize(
    "rule",
    [
        lambda t: t["u"] > 1,
        lambda t: t["u"].between(0, 0.3),
        lambda t: (t["u"] > 0.5) & (t["city"] == "q"),
        lambda t: t["city"] == "r",
        lambda t: t[[*"uvwxy"]].sum(axis=1) > 2,
        lambda t: t["u"] * t["v"] > 0,
        lambda t: t.index > 3000,
        lambda t: t["coin"] < 1,
    ],
)
def test_a_rule_that_leaves_no_overlap_is_extrapolated(rule):
    row = only(ruled(rule, pay=lambda t: t["u"]))
    assert row["basis"] == "extrapolated"
    assert_near(row, 1, 6)


def test_a_rare_rule_in_a_long_log_is_still_seen_to_leave_no_overlap():
    assert only(ruled(lambda t: t["u"] > 3, n=100_000))["basis"] == "extrapolated"


def test_few_overrides_are_never_called_measured():
    assert only(ruled(lambda t: t["coin"] < 0.2))["basis"] == "measured"
    assert only(ruled(lambda t: t["coin"] < 0.005))["basis"] == "adjusted"


@pytest.mark.parametrize(
    ("chance", "pay"),
    [
        (lambda t: expit(t["u"] ** 2 - 2), lambda t: t["u"] ** 2),
        (lambda t: expit(t["u"] * t["v"] - 1), lambda t: t["u"] * t["v"]),
        (lambda t: t.index / 5000, lambda t: np.sin(t.index / 1000)),
        (
            lambda t: 0.1 + 0.6 * t.eval("u > 1 and city == 'p'"),
            lambda t: 5 * t.eval("u > 1 and city == 'p'"),
        ),
    ],
)
def test_the_context_and_the_time_are_adjusted_for(chance, pay):
    row = only(ruled(lambda t: t["coin"] < chance(t), pay=pay))
    assert abs(row["adjustment"]) > 0.2
    assert_near(row, 1, 0.3)


def test_a_hidden_cause_shows_in_the_replacements_rewards():
    found = bb.audit(
        ruled(
            lambda t: t["hidden"] > 0.5, pay=lambda t: -0.8 * t["hidden"] - t.eval("taken == 'b'")
        )
    )
    row = found.summary().iloc[0]
    assert row["low"] > 1  # though nothing is lost at all
    assert (row["basis"], row["surprise"] < -0.7) == ("adjusted", True)
    assert "picks unusual rounds" in found.findings[0]


def test_a_cost_smaller_than_its_adjustment_could_be_confounding():
    found = bb.audit(ruled(lambda t: t["coin"] < expit(t["u"] - 1), pay=lambda t: 2 * t["u"]))
    assert found.summary()["confounding"].all()
    assert "Confounding could explain" in found.findings[0]


def test_overrides_that_never_report_a_reward():
    log = ruled(lambda t: t["coin"] < 0.3, pay=lambda t: 5)
    log["reward"] = log["reward"].where(log["taken"] == log["proposed"])
    row = only(log)  # the replacement is worth what it pays when proposed
    assert row["basis"] == "extrapolated"
    assert_near(row, 1, 0.2)
    blocked = log.assign(taken=log["taken"].where(log["reward"].notna(), bb.BLOCKED))
    found = bb.audit(blocked)
    assert found.total["low"] < 0 < 6 < found.total["high"]
    assert "its cost is not known" in found.findings[0]
    assert_near(only(blocked, default_reward=0), 6, 0.2)


def test_purchases_with_blanks_weights_and_users():
    log = ruled(lambda t: t["coin"] < 0.3, n=40_000)
    log["reward"] = (log["reward"] > 1.5).astype(float)
    whole, bought = only(log), log["reward"] > 0
    with pytest.warns(UserWarning, match="default_reward=0"):
        assert not bb.audit(log.assign(reward=log["reward"].where(bought))).ok
    kept = pd.concat([log[bought].assign(count=1), log[~bought][::5].assign(count=5)])
    row = only(kept, weight="count")
    assert_near(row, whole["cost"], 0.05)
    assert row["share"] == pytest.approx(whole["share"], abs=0.01)
    thrice = only(log[:5000].loc[np.repeat(range(5000), 3)].reset_index(), cluster="index")
    once = only(log[:5000])
    for low, high in ("low", "high"), ("share_low", "share_high"):
        assert thrice[high] - thrice[low] == pytest.approx(once[high] - once[low], rel=0.1)


def test_a_copy_of_the_reward_and_too_few_clusters_are_problems(shop):
    log = shop[0][:1000]
    with pytest.warns(UserWarning, match="'cents' is all but the reward"):
        found = bb.audit(log.assign(cents=100 * log["reward"].fillna(0)))
    assert "before deciding: age, activity, plan, cents, the time." in repr(found)
    with pytest.warns(UserWarning, match="Only 2 clusters"):
        bb.audit(log, cluster="plan")


def test_dates_as_segments(shop):
    days = pd.to_datetime(["2027-01-02", "2027-01-01"])
    found = bb.audit(shop[0][:1000].assign(day=days[np.arange(1000) % 2]), by="day")
    assert found.summary("day").index.tolist() == sorted(days)


def test_units_and_the_form_of_the_table_do_not_matter(shop):
    log = shop[0].assign(time=pd.date_range("2027-01-01", periods=6000, freq="h"))
    expected = bb.audit(log)
    assert expected.summary("time").index[1] == pd.Timestamp("2027-01-29")
    untidy = log.assign(reason=log["reason"].mask(log.index > 99, log["reason"].str.upper() + " "))
    saved = pd.read_csv(io.StringIO(untidy.to_csv(sep=";")), sep=";")
    renamed = pl.from_pandas(log.rename(columns={"reason": "rule"}))
    for found in bb.audit(saved), bb.audit(renamed, reason="rule"):
        for view in "reason", "time":
            pd.testing.assert_frame_equal(found.summary(view), expected.summary(view))
    cents = bb.audit(log.assign(reward=100 * log["reward"], age=12 * log["age"] + 1e6)).summary()
    np.testing.assert_allclose(cents["high"] / 100, expected.summary()["high"], rtol=1e-5)


def test_an_agents_reasons_survive_saving(shop, tmp_path):
    log = shop[0][:1500]
    agent = bb.Agent(bb.Uniform(), ["email", "push", "sms"], seed=0)
    with pytest.raises(ValueError, match="holds no decisions"):
        bb.audit(agent)
    only_logged = [[action] for action in log["proposed"]]
    made = agent.decide_batch(log[["age", "activity", "plan"]], allowed=only_logged)
    agent.observe_batch(made, **log[["taken", "reason", "reward"]])
    agent.save(tmp_path / "agent.bb")
    found = bb.audit(bb.Agent.load(tmp_path / "agent.bb"), by="plan")
    pd.testing.assert_frame_equal(found.summary(), bb.audit(log).summary(), rtol=1e-6)


def test_candidates():
    rng = np.random.default_rng(0)
    offers = rng.uniform(-1, 1, (1500, 3, 2))
    agent = bb.Agent(bb.Uniform(), seed=0)
    made, rows = agent.decide_batch(candidates=offers), np.arange(1500)
    proposed = np.array([d.action for d in made])
    taken = np.where(rng.random(1500) < 0.3, offers[..., 0].argmin(axis=1), proposed)
    reward = np.where(rows % 4, rng.normal(offers[rows, taken, 0], 0.2), np.nan)
    agent.observe_batch(made, taken=taken, reward=reward)
    lost = (offers[rows, proposed, 0] - offers[rows, taken, 0])[taken != proposed]
    assert_near(only(agent), lost.mean(), 0.2)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text(shop, tmp_path):
    names = {"cap": "<script>alert(1)</script>", "age": r"$\frac{ 年齢 $", "outage": "a\n\x1b[2Jb"}
    log = shop[0].assign(reason=shop[0]["reason"].map(names))
    found = bb.audit(log.rename(columns={"plan": '"><i>'}), by='"><i>')
    found.save(tmp_path / "audit.html")
    page = Page((tmp_path / "audit.html").read_text("utf-8"))
    assert (page.tags.count("img"), {"script", "i"} & set(page.tags)) == (4, set())
    for shown in page.text, repr(found):
        assert all(text in shown for text in (names["cap"], names["age"], r"a\n\x1b[2Jb"))
    assert not plt.get_fignums()
    assert set(found.summary().index) == set(names.values())


def test_the_figure_shows_the_tables(report):
    figure = report.plot()
    shares, gains = figure.axes[:2]
    assert [label.get_text() for label in shares.get_yticklabels()] == ["cap", "age", "outage"]
    drawn = [x for bars in gains.containers for x in bars.lines[0].get_xdata()]
    assert sorted(drawn) == sorted(report.summary()["lifting"])
    plt.close(figure)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(taken=t["proposed"]),
        lambda t: t.assign(reward=np.nan),
        lambda t: t.assign(reward=0.0),
        lambda t: t.assign(taken=bb.BLOCKED),
        lambda t: t[t["reason"].notna()][:1],
        lambda t: t[:30].assign(taken=t["taken"].where(t.index % 2 == 0)),
    ],
)
def test_logs_with_little_to_say(shop, change):
    log = change(shop[0][:300])
    found = bb.audit(log)
    known = log.dropna(subset="taken")
    assert found.total["share"] == pytest.approx((known["taken"] != known["proposed"]).mean())
    assert "nan" not in repr(found) + Page(found._repr_html_()).text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: bb.audit(t, reason="rule"), "no column 'rule'"),
        (lambda t: bb.audit(t, by="reward"), "not known before deciding"),
        (lambda t: bb.audit(t.drop(columns="taken")), "taken="),
        (lambda t: bb.audit(t.assign(taken=None)), "never says what was taken"),
        (lambda t: bb.audit(t.assign(time="01/02/2027")), "not seconds or a date"),
        (lambda t: bb.audit(t, interval=95), "interval must"),
        (lambda t: bb.audit(t).summary("segment"), "no segments"),
        (lambda t: bb.audit(t).save("audit.pdf"), "must end in .html"),
    ],
)
def test_bad_input(shop, call, message):
    with pytest.raises(ValueError, match=message):
        call(shop[0][:300])


@pytest.mark.slow
def test_costs_cover_in_300_logs():
    log, cost = known_logs.shop(0, 1_000_000)
    truth, covered = cost.groupby(log["reason"]).mean(), []
    for seed in range(1, 301):
        table = bb.audit(known_logs.shop(seed)[0]).summary().sort_index()
        covered.append((table["low"] < truth) & (truth < table["high"]))
    assert pd.DataFrame(covered).mean().between(0.92, 0.99).all()
