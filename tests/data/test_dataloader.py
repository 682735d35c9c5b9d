"""Readers and loaders under torch's DataLoader."""

import dataclasses
import datetime
import itertools
import multiprocessing
import os

import ml_dtypes
import numpy as np
import pytest
import torch

from simlog import BatchReader, Scene, struct
from simlog.data import Channels, Flip, ListStream, NormalizedStream, PaddedStream, PropertyStream
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
DataLoader = torch.utils.data.DataLoader

WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


@pytest.fixture(scope="module")
def fields(record):
    dataset = record(
        [{"p": np.arange(400.0).reshape(20, 20) + 400 * n, "id": n} for n in range(8)],
        properties=[{"nu": 2}],
    )
    dataset[0].annotate("p", dims="xy")
    return dataset


def noisy(example, rng):
    return example + rng.random()


CROPS, NOISE = {"crop": 4, "augment": [Flip()]}, {"transform": noisy}


@pytest.mark.parametrize(
    ("workers", "size", "options"),
    [({}, None, CROPS), ({}, 3, NOISE), (WORKERS[1], None, NOISE), (WORKERS[2], 3, CROPS)],
)
def test_each_pass_draws_anew_and_a_seed_repeats_them(fields, workers, size, options):
    reader = BatchReader(fields, "p", **options)
    plain = reader[:]

    def run():
        torch.manual_seed(0)
        loader = DataLoader(reader, size, **workers)
        return [str([batch.tolist() for batch in loader]) for _ in range(2)]

    passes = run()
    assert passes[0] != passes[1] and run() == passes
    np.testing.assert_array_equal([reader[n] for n in range(8)], plain)
    np.testing.assert_array_equal(reader[torch.tensor([4, 0])], plain[[4, 0]])


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_set_epoch_chooses_the_draws_even_of_persistent_workers(fields, context):
    stream = NormalizedStream("p", fields.statistics()) + PropertyStream("nu")
    reader = BatchReader(fields, stream, crop=4, augment=[Flip()])
    running = reader.all_batches(2, loop=True)
    next(running)  # The fork meets threads that are at work.
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": context}
    loader = DataLoader(reader, 5, **(workers if context else {}))
    for epoch in range(3):
        reader.set_epoch(epoch, seed=1)
        wanted = next(reader.all_batches(8, seed=1, epoch=epoch))
        np.testing.assert_array_equal(torch.cat(list(loader)), wanted)


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        share = (worker.id, None, worker.num_workers) if worker else (None,)
        yield from itertools.islice(self.loader, *share)


@pytest.mark.parametrize("workers", WORKERS)
def test_the_workers_of_a_wrapped_loader_go_through_its_epochs_together(fields, workers):
    reader = BatchReader(fields, "id")
    wanted = [next(reader.all_batches(8, shuffle=True, epoch=n)).tolist() for n in range(3)]
    first, second = (Wrapped(reader.loader(2, shuffle=True)) for _ in range(2))
    loader = DataLoader(first, None, **workers)
    assert [torch.cat(list(loader)).tolist() for _ in range(2)] == wanted[:2]
    second.loader.load_state_dict(first.loader.state_dict())
    assert torch.cat(list(DataLoader(second, None, **workers))).tolist() == wanted[2]


@dataclasses.dataclass(frozen=True)
class Spray:
    x: object
    mask: object
    spare: object = None
    dt: float = struct.constant(0.5)


@pytest.mark.parametrize(("frames", "workers"), [(None, 0), (None, 1), (2, 1)])
def test_no_collate_function_is_needed(record, frames, workers):
    half = np.ones(2, ml_dtypes.bfloat16)
    dataset = record([{"x": np.full((n, 2), n), "half": half, "name": "ab"} for n in range(1, 5)])
    padded = PaddedStream("x")
    fields = {"spray": Spray(padded, padded.mask), "lists": ListStream("x"), "none": None}
    reader = BatchReader(dataset, fields | {"half": "half", "name": "name"}, frames=frames)
    batch, wanted = next(iter(DataLoader(reader, 3, num_workers=workers))), reader[:3]
    assert batch["spray"].dt == 0.5 and batch["spray"].spare is batch["none"] is None
    assert np.array(batch.pop("name")).tolist() == wanted.pop("name").tolist()
    assert batch["half"].dtype == torch.bfloat16
    for ours, theirs in zip(*map(struct.flatten, (batch, wanted)), strict=True):
        assert theirs is None or (type(ours) is torch.Tensor and ours.tolist() == theirs.tolist())


def test_a_collate_function_gets_examples_that_would_not_stack(record):
    dataset = record([{"x": np.ones(n)} for n in (1, 2, 3)])
    reader = BatchReader(dataset, Spray("x", ListStream("x")))
    (examples,) = DataLoader(torch.utils.data.Subset(reader, [2, 0]), 2, collate_fn=list)
    assert [(one.x.tolist(), one.mask.tolist()) for one in examples] == [
        ([1, 1, 1],) * 2,
        ([1],) * 2,
    ]


def train(rank, ranks, dataset, directory, steps):
    """Steps of 4 examples in all, from the last checkpoint on. Then it validates."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    meeting, timeout = f"file://{directory}/meeting{ranks}", datetime.timedelta(seconds=60)
    torch.distributed.init_process_group("gloo", meeting, timeout, ranks, rank)
    torch.manual_seed(0)
    model, channels = torch.nn.Conv2d(1, 1, 3), Channels("p", dataset.statistics())
    reader = BatchReader(dataset, [channels.astype("f4"), "id"], crop=4, augment=[Flip()])
    loader = reader.loader(4 // ranks, shuffle=True, shard=(rank, ranks))
    if rank == 0:
        next(iter(loader))
    state = {"model": model, "loader": loader}
    if checkpoints := Scene.at(directory / "run").checkpoints:
        for name, saved in checkpoints[-1].read(state).items():
            state[name].load_state_dict(saved.state_dict())
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    epochs = itertools.chain.from_iterable(itertools.repeat(loader))
    for p, _ in itertools.islice(epochs, steps):
        optimizer.zero_grad()
        parallel(torch.from_numpy(p)).square().mean().backward()
        optimizer.step()
    counts = torch.zeros(7)
    for ids in BatchReader(dataset, "id", skip=1).loader(3, shard=(rank, ranks)):
        seen = torch.bincount(torch.from_numpy(ids) - 1, minlength=7)
        torch.distributed.all_reduce(seen)  # It would wait for ever for a rank with fewer steps.
        counts += seen
    assert counts.tolist() == [1] * 7
    if rank == 0:
        with Scene.open(directory / "run") as run:
            run.checkpoint(state)


def test_ddp_trains_as_one_process_does_and_goes_on_with_fewer_ranks(fields, tmp_path):
    torch.optim.SGD([torch.ones(1)])  # It imports much, which the forks then share.

    def weights(name, *jobs):
        Scene.open(tmp_path / name / "run").close()
        for ranks, steps in jobs:
            arguments = [(rank, ranks, fields, tmp_path / name, steps) for rank in range(ranks)]
            start = multiprocessing.get_context("fork").Process
            processes = [start(target=train, args=one, daemon=True) for one in arguments]
            for process in processes:
                process.start()
            for process in processes:
                process.join(120)
            assert [process.exitcode for process in processes] == [0] * ranks
        return Scene.at(tmp_path / name / "run").checkpoints[-1].read()["model"]["weight"]

    np.testing.assert_allclose(weights("ddp", (2, 3), (1, 2)), weights("one", (1, 5)), atol=1e-6)


def rename_worker(_):
    multiprocessing.current_process().name = "worker"


def test_the_workers_of_a_wrapped_loader_agree_though_they_are_renamed(fields):
    reader = BatchReader(fields, "id")
    wrapped = Wrapped(reader.loader(2, shuffle=True))
    loader = DataLoader(wrapped, None, num_workers=2, worker_init_fn=rename_worker)
    torch.manual_seed(0)
    for epoch in range(2):
        wanted = next(reader.all_batches(8, shuffle=True, epoch=epoch))
        assert torch.cat(list(loader)).tolist() == wanted.tolist()


def test_a_wrapped_loader_goes_on_though_torch_is_seeded_again(fields):
    reader = BatchReader(fields, "id")
    loader = DataLoader(Wrapped(reader.loader(2, shuffle=True)), None, num_workers=2)
    for epoch in range(3):
        torch.manual_seed(0)
        wanted = next(reader.all_batches(8, shuffle=True, epoch=epoch))
        assert torch.cat(list(loader)).tolist() == wanted.tolist()


@pytest.mark.parametrize("size", [None, 4])
def test_a_transform_may_reverse_some_examples(fields, size):
    def odd_ones_reversed(example, rng):
        return {"p": example["p"][:: -1 if example["id"] % 2 else 1]}

    reader = BatchReader(fields, {"p": "p", "id": "id"}, transform=odd_ones_reversed)
    corners = [one["p"][..., 0, 0].reshape(-1) for one in DataLoader(reader, size)]
    assert torch.cat(corners).tolist() == [400 * n + 380 * (n % 2) for n in range(8)]


@pytest.mark.parametrize("transform", [None, lambda example, rng: example])
def test_a_leaf_that_does_not_stack_is_named(record, transform):
    dataset = record([{"drops": np.ones(n), "id": n} for n in (1, 2)])
    for fields in ("drops", {"a": "id", "b": "drops"}):
        with pytest.raises(InputError, match=r"drops.*\[\(1,\), \(2,\)\].*PaddedStream"):
            next(iter(DataLoader(BatchReader(dataset, fields, transform=transform), 2)))


def test_crops_are_new_in_each_epoch_also_through_a_dataset_that_wraps_the_reader(fields):
    reader = BatchReader(fields, "id", transform=lambda example, rng: rng.random())
    loader = DataLoader(torch.utils.data.ConcatDataset([reader]), batch_size=8)
    assert next(iter(loader)).tolist() != next(iter(loader)).tolist()
