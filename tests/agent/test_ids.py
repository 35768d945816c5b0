import numpy as np

from bayesbandits.agent.ledger import ids
from bayesbandits.agent.ledger.ids import COMPLETE, UNSEEN, KeyStates, key_of, keys_of


def test_states_agree_with_a_dict_while_within_capacity():
    rng, kept, truth = np.random.default_rng(0), KeyStates(), {}
    keys = keys_of(map(str, range(12_000)))
    for _ in range(3):
        some, states = rng.choice(keys, 4000), rng.integers(4, size=4000)
        kept = kept.adding(some, states, 100_000)
        for key, state in zip(some.tolist(), states.tolist(), strict=True):
            truth[key] = max(state, truth.get(key, UNSEEN))
    expected = [truth.get(key, UNSEEN) for key in keys.tolist()]
    assert set(expected) == {-1, 0, 1, 2, 3}
    assert kept.get(keys).tolist() == [kept.get(key) for key in keys] == expected


def test_the_latest_capacity_are_kept_and_no_more_than_twice_that():
    kept, keys = KeyStates(), keys_of(map(str, range(1000)))
    for n in range(1000):
        kept = kept.adding(keys[n : n + 1], COMPLETE, 100)
        assert kept.get(keys[max(0, n - 99)]) == COMPLETE
    assert sum(map(len, kept)) <= 200
    assert kept.get(keys[0]) == UNSEEN


def test_keys_are_stable_because_saved_files_hold_them():
    assert key_of("a") == 0x3730407398120D48
    assert key_of("007") == key_of("7")
    parts = 2**48 - 1, 123_456, 2**32 - 1
    assert ids.parts_of(ids.issued_id(*parts)) == parts
    from_arrays = ids.issued_key(*np.array([parts], np.uint64).T)
    assert key_of(ids.issued_id(*parts)) == from_arrays[0] == 0xF9E5335AEB0E6EC8
