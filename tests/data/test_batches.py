import copy
import itertools
import json
import threading

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from simlog import BatchReader, Dataset, tracing
from simlog.data import MapStream
from simlog.errors import InputError, InputTypeError

IDS = [0, 1, 2, 3, 4, 100, 101, 102, *range(200, 207)]


@pytest.fixture(scope="module")
def reader(counted):
    return BatchReader(counted, MapStream(abs, "id"))  # Plain small leaves are not read ahead.


def take(batches, count=None):
    return [batch.tolist() for batch in itertools.islice(batches, count)]


def prefetchers():
    return {one for one in threading.enumerate() if one.name.startswith("simlog-batches")}


def test_an_epoch_has_each_example_once(reader):
    assert take(reader.all_batches(6)) == [IDS[:6], IDS[6:12], IDS[12:]]
    assert take(reader.all_batches(6, last="wrap"))[-1] == IDS[12:] + IDS[:3]
    assert [len(reader.all_batches(6, last=last)) for last in ("clip", "skip")] == [3, 2]
    (shuffled,) = take(reader.all_batches(15, shuffle=True))
    assert shuffled != IDS == sorted(shuffled)


def test_shards_are_equal_unless_the_remainder_is_kept(reader):
    for even, sizes in [(True, [3] * 4), (False, [4, 4, 4, 3])]:
        options = {"shuffle": True, "even": even}
        shards = [take(reader.all_batches(9, shard=(n, 4), **options))[0] for n in range(4)]
        assert list(map(len, shards)) == sizes
        assert len(set(itertools.chain(*shards))) == sum(sizes)


@pytest.mark.parametrize("prefetch", [0, 1, 5])
def test_a_loop_runs_through_the_epochs(reader, prefetch):
    epochs = [take(reader.all_batches(8, shuffle=True, seed=4, epoch=n)) for n in (1, 2, 3)]
    with reader.all_batches(8, shuffle=True, seed=4, epoch=1, loop=True, prefetch=prefetch) as loop:
        assert take(loop, 6) == list(itertools.chain(*epochs))
        assert loop.epoch == 3
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("last", ["clip", "skip", "wrap"])
def test_a_saved_position_resumes_at_the_next_batch(counted, reader, last, loop):
    options = {"shuffle": True, "last": last, "loop": loop, "shard": (1, 2)}
    whole = take(reader.all_batches(3, epoch=2, **options), 8)
    running = reader.all_batches(3, epoch=2, **options)
    for count in range(len(whole) + 1):
        resumed = BatchReader(counted, "id").all_batches(3, **options)
        next(resumed)  # What it has read ahead must go.
        resumed.load_state_dict(json.loads(json.dumps(running.state_dict())))
        assert take(resumed, 8 - count) == whole[count:]
        next(running, None)


def test_a_position_fits_any_rank_but_no_other_settings(counted, reader):
    saved = reader.all_batches(2, shard=(0, 2))
    next(saved)
    other = reader.all_batches(2, shard=(1, 2))
    other.load_state_dict(saved.state_dict())
    assert next(other).tolist() == [100, 102]
    with pytest.raises(InputError, match="saved with seed=0, but here seed=3"):
        reader.all_batches(2, seed=3).load_state_dict(saved.state_dict())
    with pytest.raises(InputError, match="examples=15, but here examples=5"):
        BatchReader(counted[:1], "id").all_batches(2).load_state_dict(saved.state_dict())
    with pytest.raises(InputError, match="what state_dict returned"):
        other.load_state_dict({"epoch": 0})


def numbers(count):
    return BatchReader(Dataset.open({"n": np.arange(count)}, time_axis=0), "n")


def flat(shards):
    return [n for batches in shards for batch in batches for n in batch]


@pytest.mark.parametrize(
    ("count", "size", "steps"), [(10, 2, {2}), (10, 1, {2, 3}), (3, 2, {0, 1})]
)
def test_shards_without_shuffling_give_every_example_once(count, size, steps):
    loaders = [numbers(count).loader(size, shard=(rank, 4)) for rank in range(4)]
    for _ in range(2):
        shards = list(map(take, loaders))
        assert sorted(flat(shards)) == list(range(count))
        assert set(map(len, shards)) == set(map(len, loaders)) == steps
    with pytest.raises(InputError, match="3 examples cannot be shared evenly by 4"):
        numbers(3).loader(shuffle=True, shard=(0, 4))


LAYOUT = st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(0, 3))


@given(st.integers(5, 40), st.booleans(), st.lists(LAYOUT, min_size=2, max_size=3))
def test_an_epoch_goes_on_with_other_ranks_and_batches(count, shuffle, layouts):
    reader, state, seen, wanted = numbers(count), None, [], None
    for number, (ranks, size, steps) in enumerate(layouts, 1):
        options = {"shuffle": shuffle, "epoch": 2, "prefetch": 0}
        shards = [reader.all_batches(size, shard=(n, ranks), **options) for n in range(ranks)]
        wanted = wanted or set(flat(map(take, copy.deepcopy(shards))))
        for batches in shards if state else ():
            batches.load_state_dict(state)
        rest = list(map(take, copy.deepcopy(shards)))
        # Only then can ranks take equal steps, and still share out all that is left.
        assume(not shuffle or len(wanted) - len(seen) >= ranks or not state)
        assert sorted(seen + flat(rest)) == sorted(wanted)
        assert not shuffle or len(set(map(len, rest))) == 1
        assert all(0 < len(batch) <= max(size, 2) for batches in rest for batch in batches)
        if number < len(layouts):
            seen += flat(take(batches, steps) for batches in shards)
            state = shards[0].state_dict()


def test_a_position_that_counts_batches_still_resumes():
    """The position and the batches are those of the release that saved such positions."""
    state = {"epoch": 1, "batch": 1, "examples": 15, "batch_size": 3, "last": "wrap"}
    state |= {"shuffle": True, "seed": 4, "shards": 2, "even": True}
    loader = numbers(15).loader(3, last="wrap", shuffle=True, seed=4, shard=(1, 2))
    loader.load_state_dict(state)
    assert [take(loader), take(loader)] == [
        [[4, 3, 12], [5, 8, 0]],
        [[6, 3, 7], [10, 2, 1], [5, 6, 3]],
    ]


def test_batches_are_read_ahead_in_other_threads_but_not_far(counted):
    seen, third = {}, threading.Event()

    def note(number):
        seen[int(number)] = threading.current_thread()
        if number == 2:
            third.set()
        return number

    with BatchReader(counted, MapStream(note, "id")).all_batches(1, prefetch=2) as batches:
        next(batches)
        assert third.wait(60)
    assert sorted(seen) == [0, 1, 2]
    assert threading.current_thread() not in seen.values()


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("failure", [ZeroDivisionError, StopIteration])
def test_a_failure_reaches_the_consumer_in_its_turn_and_skips_nothing(counted, failure, prefetch):
    broken = {101}

    def fragile(number):
        if int(number) in broken:
            raise failure
        return number

    batches = BatchReader(counted, MapStream(fragile, "id")).all_batches(3, prefetch=prefetch)
    assert take(batches, 2) == [IDS[:3], IDS[3:6]]
    with pytest.raises(RuntimeError if failure is StopIteration else failure) as caught:
        next(batches)
    note = (caught.value.__cause__ or caught.value).__notes__[0]
    assert f"frame 1 of {counted[1].path}" in note
    broken.clear()
    assert np.concatenate(list(batches)).tolist() == IDS[6:]


@pytest.mark.parametrize("end", [list, lambda batches: batches.close(), lambda batches: None])
def test_threads_end_with_the_iterator(counted, end):
    before, batches = prefetchers(), BatchReader(counted, MapStream(abs, "id")).all_batches(2)
    next(batches)
    threads = prefetchers() - before
    end(batches)
    del batches
    for thread in threads:
        thread.join(60)
    assert threads and not any(thread.is_alive() for thread in threads)


def test_each_wait_for_a_batch_is_a_span(reader, monkeypatch):
    spans = []
    monkeypatch.setattr(tracing.active, "sinks", (lambda *span: spans.append(span[:2]),))
    list(reader.all_batches(6))
    assert spans == [("load batch", "data")] * 3


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"batch_size": 0}, InputError, "batch_size must be at least 1"),
        ({"last": "drop"}, InputError, "'clip', 'skip' or 'wrap'"),
        ({"shard": (2, 2)}, InputError, "count of shards must be at least 3"),
        ({"shard": 2}, InputTypeError, "pair"),
        ({"seed": None}, InputTypeError, "seed must be a whole number"),
        ({"batch_size": 16, "last": "skip", "loop": True}, InputError, "no batch to loop over"),
    ],
)
def test_bad_arguments_are_refused_before_the_first_batch(reader, options, error, text):
    with pytest.raises(error, match=text):
        reader.all_batches(**options)
