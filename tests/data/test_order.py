import hashlib
import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from simlog.data import _order
from simlog.data._order import permute


def Order(examples, size, last, shuffle, seed, shard, shards, even):
    dropped = examples % shards if even else 0
    return _order.Order(examples, size, last, shuffle, seed, shard, shards, even, dropped)


def epoch_of(order, epoch):
    return [order.batch(epoch, number).tolist() for number in range(order.batches)]


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def test_the_order_is_plain_integer_arithmetic_and_never_changes():
    digest = hashlib.sha512(b"seed 7 epoch 2").digest()
    first, second = (int.from_bytes(digest[n : n + 8], "little") for n in (0, 8))
    wanted = sorted(range(10), key=lambda n: mix(mix((n + first) % 2**64) ^ second))
    assert (
        epoch_of(Order(10, 10, "clip", True, 7, 0, 1, True), 2)
        == [wanted]
        == [[5, 4, 0, 9, 7, 1, 3, 2, 6, 8]]
    )
    assert Order(10**12, 3, "clip", True, 7, 0, 1, True).batch(2, 5).tolist() == [
        792907827721,
        76078073432,
        957230881977,
    ]


@pytest.mark.parametrize("size", [1, 2, 1000, 65536, 65537, 140_000])
def test_a_permutation_has_each_number_once(size):
    assert np.array_equal(np.sort(permute(np.arange(size), size, "key")), np.arange(size))


def test_all_orders_of_a_few_examples_are_equally_likely():
    orders = [permute(np.arange(4), 4, f"seed {seed} epoch 0").tolist() for seed in range(2400)]
    counts = [orders.count(list(order)) for order in itertools.permutations(range(4))]
    assert scipy.stats.chisquare(counts).pvalue > 0.001


def test_neighbours_in_a_large_permutation_are_unrelated():
    tenths = permute(np.arange(50_000), 10**6, "key") // 10**5
    counts = np.bincount(tenths[:-1] * 10 + tenths[1:], minlength=100)
    assert scipy.stats.chisquare(counts).pvalue > 0.001


def test_no_two_pairs_of_seed_and_epoch_share_an_order():
    pairs = list(itertools.product([-1, 0, 1, 2, 11, 2**70], [0, 1, 2, 11]))
    orders = (epoch_of(Order(30, 30, "clip", True, s, 0, 1, True), e) for s, e in pairs)
    assert len({str(order) for order in orders}) == len(pairs)


@given(st.integers(0, 60), st.integers(1, 7), st.booleans(), st.booleans(), st.integers(0, 40))
def test_shards_are_disjoint_and_drop_others_each_epoch(examples, count, shuffle, even, epoch):
    def dropped(epoch):
        orders = (Order(examples, 4, "clip", shuffle, 5, n, count, even) for n in range(count))
        shards = [list(itertools.chain(*epoch_of(order, epoch))) for order in orders]
        taken = list(itertools.chain(*shards))
        assert len(set(taken)) == len(taken) and set(taken) <= set(range(examples))
        assert max(map(len, shards)) - min(map(len, shards)) <= (not even)
        assert shuffle or all(shard == sorted(shard) for shard in shards)
        return set(range(examples)) - set(taken)

    assert len(dropped(epoch)) == (examples % count if even else 0)
    if dropped(epoch) and examples > count:
        assert dropped(epoch) != dropped(epoch + 1)


@pytest.mark.parametrize(
    ("examples", "last", "wanted"),
    [
        (5, "clip", [[0, 1, 2], [3, 4]]),
        (5, "skip", [[0, 1, 2]]),
        (5, "wrap", [[0, 1, 2], [3, 4, 0]]),
        (1, "wrap", [[0, 0, 0]]),
        (3, "wrap", [[0, 1, 2]]),
    ],
)
def test_the_last_batch(examples, last, wanted):
    assert epoch_of(Order(examples, 3, last, False, 0, 0, 1, True), 0) == wanted


@pytest.mark.parametrize("batch_size", [1, 7, 1500])
def test_the_batch_size_does_not_change_the_order(batch_size):
    order = Order(2500, batch_size, "clip", True, 0, 0, 1, True)
    whole = epoch_of(order._replace(batch_size=2500), 3)[0]
    assert list(itertools.chain(*epoch_of(order, 3))) == whole
