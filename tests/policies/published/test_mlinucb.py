"""MLinUCB, its k-means and its wide ridge, against literal versions and scikit-learn."""

import jax
import numpy as np
import pytest
from sklearn.cluster import MiniBatchKMeans

import bayesbandits as bb
from bayesbandits.data.space import Space
from bayesbandits.online.deferred import DEPTH, WIDE, DeferredLearner
from bayesbandits.online.events import Event, Offer
from bayesbandits.policies.published.kmeans import KMeans
from bayesbandits.policies.published.mlinucb import Tally, impute


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def cluster(points, clusters, batch):
    start = KMeans.empty(clusters, points.shape[1], batch)
    return jax.lax.scan(lambda means, x: (means.update(x, 1.0), None), start, points)[0]


def play(policy, x, taken, reward, n_actions):
    """The scores before each event, and the last state."""
    core = policy.bind(Space.numbered(x.shape[1], n_actions))

    def step(state, row):
        x, taken, reward = row
        scores = core.scores(state, Offer(x, np.ones(n_actions, bool)), np.zeros(0))
        event = Event(x, x, x, 0, taken, 1.0 * (taken == 0), reward, 1.0, 1.0)
        return core.update(state, event), scores

    state, scores = jax.lax.scan(step, core.init(jax.random.key(0)), (x, taken, reward))
    return np.asarray(scores), state


def algorithm_2(x, taken, reward, n_actions, alpha, clusters=0, neighbours=1, average="action"):
    """The paper's algorithm with sequential k-means; without clusters, LinUCB that skips."""
    A, b = np.tile(np.eye(x.shape[1]), (n_actions, 1, 1)), np.zeros((n_actions, x.shape[1]))
    members, observed, scores = [], [], []
    for point, k, r in zip(x, taken, reward, strict=True):
        solved = np.linalg.solve(A, point)
        scores.append((solved * b).sum(1) + alpha * np.sqrt(solved @ point))

        def distances(point=point):
            return np.array([np.linalg.norm(np.mean(m, axis=0) - point) for m in members])

        if len(members) < clusters:
            members.append([point])
        elif clusters:
            members[distances().argmin()].append(point)
        if k < 0:
            continue
        if clusters and not np.isnan(r):
            observed.append((distances().argmin(), k, r))
        elif clusters:
            near = []
            for j, distance in enumerate(distances()):
                if own := [v for c, a, v in observed if c == j and (a == k or average != "action")]:
                    near.append((distance, np.mean(own)))
            if near := sorted(near)[:neighbours]:
                r = sum(mean / d for d, mean in near) / sum(1 / d for d, _ in near)
        if not np.isnan(r):
            A[k] += np.outer(point, point)
            b[k] += r * point
    return np.array(scores)


def stream(rng, x, n_actions):
    """Taken actions, some unknown, and rewards, half of them missing."""
    taken = rng.integers(-1, n_actions, len(x))
    return taken, np.where(rng.random(len(x)) < 0.5, np.nan, rng.normal(1, 2, len(x)))


@pytest.mark.parametrize("batch", [4, 20])
def test_kmeans_equals_scikit_learn(batch):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 3)) + 3 * rng.integers(0, 2, (200, 3))
    theirs = MiniBatchKMeans(4, init=points[:4], n_init=1, reassignment_ratio=0)
    for rows in points.reshape(-1, batch, 3):
        theirs.partial_fit(rows)
    np.testing.assert_allclose(cluster(points, 4, batch).centers, theirs.cluster_centers_)


def test_repeated_points_leave_clusters_empty():
    means = cluster(np.array([[1.0, 1], [1, 1], [4, 5], [1, 1]]), 3, 10)
    assert means.counts.tolist() == [3, 1, 0]
    assert means.distances(np.ones(2)).tolist() == [0, 5, np.inf]
    jax.tree.map(np.testing.assert_array_equal, means.update(np.zeros(2), 0.0), means)


@pytest.mark.parametrize(
    ("distances", "seen", "neighbours", "expected"),
    [
        ([1, 3, 9], [2, 2, 2], 1, 1.0),
        ([1, 3, 9], [2, 2, 2], 2, (1 + 2 / 3) / (1 + 1 / 3)),
        ([1, 3, 9], [0, 2, 0], 3, 2.0),
        ([0, 3, 0], [2, 2, 2], 3, 3.0),
        ([np.inf, 1e-320, 1], [0, 2, 2], 3, 2.0),
        ([1, 3, 9], [0, 0, 0], 2, np.nan),
    ],
)
def test_imputation_by_hand(distances, seen, neighbours, expected):
    seen = np.array(seen, float)
    guess = impute(np.array(distances, float), Tally(seen * [1, 2, 5], seen), neighbours)
    np.testing.assert_allclose(guess, expected)


@pytest.mark.parametrize(("neighbours", "average"), [(1, "action"), (3, "action"), (2, "cluster")])
def test_mlinucb_equals_the_literal_algorithm(neighbours, average):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 4))
    events = (x, *stream(rng, x, 3), 3)
    scores, _ = play(bb.MLinUCB(0.7, 5, neighbours, average, batch=1), *events)
    np.testing.assert_allclose(
        scores, algorithm_2(*events, 0.7, 5, neighbours, average), atol=1e-10
    )
    assert np.abs(scores - algorithm_2(*events, 0.7)).max() > 0.1


def test_wide_linucb_equals_the_textbook():
    rng = np.random.default_rng(2)
    density = rng.choice([0, 0.01, 0.1, 1], (300, 1))
    x = rng.normal(0, 3, (300, WIDE)) * (rng.random((300, WIDE)) < density)
    taken, reward = stream(rng, x, 2)
    policy, used = bb.LinUCB(alpha=0.7), (taken == 0) & ~np.isnan(reward)
    assert isinstance(policy.bind(Space.numbered(WIDE, 2)).reward, DeferredLearner)
    assert used.sum() > DEPTH and used.sum() % DEPTH  # some applied, some still waiting
    scores, state = play(policy, x, taken, reward, 2)
    np.testing.assert_allclose(scores, algorithm_2(x, taken, reward, 2, 0.7), atol=1e-8)

    belief = jax.tree.map(lambda leaf: leaf[0], state.learned["reward"].beliefs)
    covariance = np.linalg.inv(np.eye(WIDE) + x[used].T @ x[used])
    np.testing.assert_allclose(belief.center, covariance @ x[used].T @ reward[used], atol=1e-10)
    root = jax.vmap(belief.draw)(np.eye(WIDE)) - belief.center
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-10)


def test_without_losses_mlinucb_is_linucb():
    policies = {"MLinUCB": bb.MLinUCB(), "LinUCB": bb.LinUCB(alpha=0.25)}
    regret = bb.simulate(bb.envs.synthetic(3, 5), policies, 100, runs=2).data["regret"].values
    np.testing.assert_allclose(*regret)


@pytest.mark.parametrize(
    "arguments",
    [{"alpha": -1}, {"alpha": None}, {"clusters": 0}, {"neighbours": 11}, {"average": "arm"}],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        bb.MLinUCB(**arguments)
