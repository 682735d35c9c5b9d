"""Epochs, positions and random choices, whoever does the loading."""

import copy
import itertools
import json
import pickle
import shutil
import sys
import types
import warnings

import numpy as np
import pytest

from simlog import BatchReader, Scene
from simlog.data import Flip, ListStream, PaddedStream, PropertyStream, Roll, Rotate90
from simlog.errors import InputError, InputTypeError


def noisy(example, rng):
    example["p"] += rng.random()
    return example


@pytest.fixture(scope="module")
def fields(record):
    rng = np.random.default_rng(0)
    dataset = record(
        *([{"p": rng.random((9, 9)), "id": 4 * s + f} for f in range(4)] for s in range(3))
    )
    for scene in dataset:
        scene.annotate("p", dims="xy", boundary="periodic")
    return dataset


@pytest.fixture
def reader(fields):
    options = {"crop": (4, 4), "augment": [Flip(), Rotate90(), Roll()], "transform": noisy}
    return BatchReader(fields, {"p": "p", "id": "id"}, **options)


def by_id(batches):
    pairs = (zip(batch["id"].tolist(), batch["p"].tolist(), strict=True) for batch in batches)
    return dict(pair for some in pairs for pair in some)


def ids(batches):
    return [batch.tolist() for batch in batches]


def test_choices_depend_on_seed_epoch_and_example_alone(reader, monkeypatch):
    reader.set_epoch(3, seed=7)
    wanted = {n: reader[n]["p"].tolist() for n in range(12)}
    assert by_id([reader[::-1]]) == by_id([pickle.loads(pickle.dumps(reader))[:]]) == wanted
    reader.set_epoch(0)
    for size, prefetch, threads in [(1, 0, "1"), (5, 3, "3")]:
        monkeypatch.setenv("SIMLOG_THREADS", threads)
        options = {"seed": 7, "epoch": 3, "shuffle": True, "prefetch": prefetch}
        shards = [reader.all_batches(size, shard=(n, 3), **options) for n in range(3)]
        assert by_id(batch for shard in shards for batch in shard) == wanted
    for seed, epoch in [(7, 4), (8, 3), (3, 7)]:
        other = by_id(reader.all_batches(4, seed=seed, epoch=epoch))
        assert all(other[n] != wanted[n] for n in wanted)


def test_each_pass_over_a_loader_is_the_next_epoch(counted):
    reader = BatchReader(counted, "id")
    loader = reader.loader(4, shuffle=True, epoch=2)
    iter(loader)
    for epoch in (2, 3):
        assert ids(loader) == ids(reader.all_batches(4, shuffle=True, epoch=epoch))
        assert (loader.epoch, len(loader)) == (epoch, 4)
    assert len(ids(itertools.islice(loader, 2))) == 2
    assert ids(loader) == ids(reader.all_batches(4, shuffle=True, epoch=5))
    with pytest.raises(InputError, match="last must be"):
        reader.loader(last="drop")


def test_a_look_at_one_batch_leaves_a_rank_in_its_epoch(counted):
    reader, options = BatchReader(counted, "id"), {"shuffle": True, "shard": (0, 2)}
    epochs = [ids(reader.all_batches(2, epoch=n, **options)) for n in range(6)]
    loader = reader.loader(2, **options)

    def looks(count):
        return [next(iter(loader)).tolist() for _ in range(count)]

    assert looks(1) == epochs[0][:1] and ids(loader) == epochs[0]
    looks(3)
    assert sorted(ids(loader)) == sorted(epochs[1])
    assert [batch.tolist() for batch in loader if looks(1)] == epochs[2]
    assert looks(9)[1:] == epochs[3] + epochs[4]  # as a loop does that ends each pass at once


@pytest.mark.parametrize("stop", range(7))
def test_a_resumed_loader_gives_the_same_crops(reader, stop):
    def stream(loader):
        while True:
            for batch in loader:
                yield batch["p"].tolist()

    first, second = (reader.loader(4, shuffle=True, seed=2) for _ in range(2))
    unbroken = stream(first)
    for _ in range(stop):
        next(unbroken)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert len(list(copy.deepcopy(second))) == 3 - stop % 3
    for twin in (copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        assert twin.state_dict() == first.state_dict()
    resumed = stream(second)
    assert [next(resumed) for _ in range(5)] == [next(unbroken) for _ in range(5)]


def test_a_second_pass_over_spent_batches_warns(counted):
    reader = BatchReader(counted, "id")
    batches, resumed = reader.all_batches(4), reader.all_batches(4)
    with warnings.catch_warnings(action="error"):
        next(iter(batches))
        assert len(list(batches)) == 3
        resumed.load_state_dict(batches.state_dict())
        assert list(resumed) == []
    with pytest.warns(UserWarning, match="reader.loader"):
        assert list(batches) == []


@pytest.mark.heavy
def test_lightning_trains_for_every_epoch_and_resumes(reader, tmp_path):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen.append(batch["p"].tolist())
            return (self.weight * torch.from_numpy(batch["p"])).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(batches, start=None, **options):
        off = dict.fromkeys(["enable_progress_bar", "enable_model_summary", "logger"], False)
        model, saves = Model(), "callbacks" in options
        lightning.Trainer(enable_checkpointing=saves, **off, **options).fit(
            model, batches, ckpt_path=start
        )
        return model.seen

    epochs = [reader.all_batches(4, shuffle=True, epoch=n) for n in range(3)]
    wanted = [batch["p"].tolist() for epoch in epochs for batch in epoch]
    save = lightning.pytorch.callbacks.ModelCheckpoint
    callbacks = [
        save(tmp_path, "epoch{step}", save_top_k=-1),
        save(tmp_path, "batch{step}", save_top_k=-1, every_n_train_steps=4),
    ]
    assert fit(reader.loader(4, shuffle=True), max_epochs=3, callbacks=callbacks) == wanted
    for kind, step in [("epoch", 3), ("batch", 4)]:
        start = tmp_path / f"{kind}step={step}.ckpt"
        assert fit(reader.loader(4, shuffle=True), start, max_epochs=3) == wanted[step:]
    with pytest.warns(UserWarning, match="reader.loader"):
        fit(reader.all_batches(4), max_epochs=2)


def test_a_position_is_refused_on_other_scenes_and_taken_on_moved_ones(fields, tmp_path):
    def batches(scenes, **options):
        return BatchReader(scenes, "id", **options).all_batches(2)

    first = batches(fields[:2], frames=2)
    next(first)
    position = first.state_dict()
    for other in (
        batches(fields[1:], frames=2),
        batches(fields[1::-1], frames=2),
        batches(fields[:2], skip=1),
    ):
        with pytest.raises(InputError, match="other scenes"):
            other.load_state_dict(position)
    moved = batches(
        [shutil.copytree(one.path, tmp_path / str(n)) for n, one in enumerate(fields[:2])], frames=2
    )
    for saved in (position, {key: value for key, value in position.items() if key != "scenes"}):
        moved.load_state_dict(saved)
        assert next(moved).tolist() == [[2, 3], [4, 5]]


def test_skip_drops_the_first_frames_of_each_scene(counted):
    assert BatchReader(counted, "id", skip=3)[:].tolist() == [3, 4, 203, 204, 205, 206]
    assert BatchReader(counted, "id", skip=1, frames="all", stride=2)[2].tolist() == [201, 203, 205]
    with pytest.warns(UserWarning, match="7 that are skipped"):
        BatchReader(counted, "id", skip=7)


def test_a_transform_may_reshape_an_example_and_even_out_its_sizes(record):
    dataset = record([{"q": np.arange(n, dtype="f4")} for n in (3, 5, 8)])

    def sampled(example, rng):
        return {**example, "q": rng.choice(example["q"], 2), "pair": (len(example["q"]), None)}

    reader = BatchReader(dataset, {"q": "q", "dt": 0.5}, transform=sampled)
    batch = reader[:]
    assert batch["q"].shape == (3, 2) and batch["dt"] == 0.5 and reader[:0]["q"].shape == (0, 2)
    assert batch["pair"][0].tolist() == [3, 5, 8] and batch["pair"][1] is None
    spec = reader.batch_spec()
    assert (spec["q"].shape, spec["q"].dtype, spec["dt"]) == ((None, 2), np.float32, 0.5)
    same = BatchReader(dataset, [ListStream("q"), PaddedStream("q")], transform=lambda e, rng: e)
    lists, padded = same[:]
    assert list(map(len, lists)) == [3, 5, 8] and padded.shape == (3, 8)
    with pytest.raises(InputError, match=r"\(3,\) for frame 0 .* \(5,\) for frame 1"):
        BatchReader(dataset, "q", transform=lambda example, rng: example)[:]
    with pytest.raises(InputTypeError, match="returned None"):
        BatchReader(dataset, "q", transform=lambda example, rng: None)[0]


def test_batches_never_round_integers(record):
    large = 2**53 + 1
    dataset = record(
        [{"n": np.array([large])}],
        [{"n": np.array([0.5])}],
        [{"n": np.array([7])}],
        properties=[{"ids": [large, 0.5]}] * 3,
    )
    assert BatchReader(dataset, "n")[1:].tolist() == [[0.5], [7]]
    for field in ("n", PaddedStream("n")):
        with pytest.raises(InputError, match="'n'.* would round"):
            BatchReader(dataset, field)[:]
    assert BatchReader(dataset, PropertyStream("ids"))[0].tolist() == [large, 0.5]


@pytest.mark.parametrize("format", ["log", "npz"])
def test_batches_have_the_machines_byte_order(record, format):
    dataset = record([{"u": np.full((4, 4), n, ">f4")} for n in range(2)], format=format)
    for options in ({}, {"crop": (1, 1)}):
        u, padded = BatchReader(dataset, ["u", PaddedStream("u")], **options)[:]
        assert u.dtype == padded.dtype == np.float32 and u[:, 0, 0].tolist() == [0, 1]


@pytest.mark.heavy
def test_lightning_validates_tests_and_predicts_with_a_loader(reader):
    import lightning
    import torch

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            return self.weight.square()

        def validation_step(self, batch):
            seen.append(len(batch["p"]))

        test_step = predict_step = validation_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    off = ["enable_progress_bar", "enable_model_summary", "logger", "enable_checkpointing"]
    trainer = lightning.Trainer(max_epochs=2, **dict.fromkeys(off, False))
    model, held_out = Model(), reader.loader(4)
    trainer.fit(model, reader.loader(4, shuffle=True), held_out)
    trainer.test(model, held_out, verbose=False)
    trainer.predict(model, held_out)
    assert sum(seen) == 2 * 4 + 4 * len(reader)  # Its check at the start takes two batches.


def test_ranks_that_would_all_train_on_the_same_batches_are_told(reader, monkeypatch):
    group = types.SimpleNamespace(
        is_available=lambda: True, is_initialized=lambda: True, get_world_size=lambda: 2
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    with pytest.warns(UserWarning, match="each rank gets all"):
        reader.loader(4, shuffle=True).sampler.set_epoch(0)
    with warnings.catch_warnings(action="error"):
        reader.loader(4, shuffle=True, shard=(1, 2)).sampler.set_epoch(0)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("takes", [(9, 1), (3, 3), (9, 1, 1, 1, 1), (1,) * 10, (2, 2, 1, 1)])
def test_a_position_saved_between_passes_is_where_the_loader_goes_on(counted, shuffle, takes):
    live, resumed = (BatchReader(counted, "id").loader(2, shuffle=shuffle) for _ in range(2))
    for count in takes:
        ids(itertools.islice(live, count))
    resumed.load_state_dict(json.loads(json.dumps(live.state_dict())))
    for count in (1, 9, 9):
        assert ids(itertools.islice(resumed, count)) == ids(itertools.islice(live, count))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_job_that_stops_in_the_middle_of_an_epoch_resumes_there(counted, shuffle):
    whole, stopped, resumed = (BatchReader(counted, "id").loader(2, shuffle=shuffle) for _ in "abc")
    given = ids(stopped) + ids(itertools.islice(stopped, 3))
    resumed.load_state_dict(stopped.state_dict())
    assert given + ids(resumed) == ids(whole) + ids(whole)


@pytest.mark.parametrize("looks", [0, 1, 4])
@pytest.mark.parametrize("given", [1, 2, 3, 5])
def test_looks_do_not_spoil_a_position_saved_inside_a_pass(counted, looks, given):
    live, resumed = (BatchReader(counted, "id").loader(2, shuffle=True) for _ in range(2))
    for _ in range(looks):
        next(iter(live))
    running = iter(live)
    for _ in range(given):
        next(running)
    next(iter(live))
    resumed.load_state_dict(live.state_dict())
    assert ids(resumed) == ids(running) and ids(resumed) == ids(live)


def test_looks_leave_an_unshuffled_loader_in_order(counted):
    loader = BatchReader(counted[:1], "id").loader(2)
    assert [next(iter(loader)).tolist() for _ in range(7)] == [[0, 1]] * 7
    assert ids(loader) == [[0, 1], [2, 3], [4]]


def test_a_resumed_loop_of_looks_gets_new_batches(counted):
    live, resumed = (BatchReader(counted, "id").loader(2, shuffle=True) for _ in range(2))
    for _ in range(3):
        for _ in live:
            resumed.load_state_dict(live.state_dict())
            break
    assert len({str(next(iter(resumed))) for _ in range(8)}) == 7


@pytest.mark.parametrize("given", [0, 1, 5])
def test_a_checkpoint_holds_what_looks_have_changed(counted, tmp_path, given):
    live, resumed = (BatchReader(counted, "id").loader(2, shuffle=True) for _ in range(2))
    with Scene.open(tmp_path / "run") as run:
        run.resume({"loader": live})
        for _ in range(4):
            next(iter(live))
        running = iter(live)
        ids(itertools.islice(running, given))
        run.checkpoint({"loader": live})
    with Scene.open(tmp_path / "run") as run:
        run.resume({"loader": resumed})
    assert ids(resumed) == ids(running)


def test_a_checkpoint_of_a_position_that_counts_batches_still_resumes(counted, tmp_path):
    whole, resumed = (BatchReader(counted, "id").loader(2, shuffle=True) for _ in range(2))

    class Loader:
        """It has the state of the release that saved such positions."""

        def state_dict(self):
            state = {"epoch": 0, "batch": 3, "examples": 15, "batch_size": 2, "last": "clip"}
            state |= {"shuffle": True, "seed": 0, "shards": 1, "even": True}
            return state | {"scenes": whole.state_dict()["scenes"]}

        def load_state_dict(self, state):
            raise NotImplementedError

    with Scene.open(tmp_path / "run") as run:
        run.checkpoint({"loader": Loader()})
    with Scene.open(tmp_path / "run") as run:
        run.resume({"loader": resumed})
    assert ids(resumed) == ids(whole)[3:]
