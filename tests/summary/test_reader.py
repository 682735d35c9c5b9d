import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simlog import CorruptSceneError, EventReader, MissingDataError, records
from simlog.proto.event_pb2 import Event
from simlog.records import _scanning
from simlog.summary import _index

SAMPLES = Path(__file__).parent / "events"
# What TensorBoard's EventAccumulator finds in the samples.
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())["writers"]


def record(step, tag="x", **value):
    event = Event(wall_time=1.0, step=step)
    event.summary.value.add(tag=tag, **(value or {"simple_value": step}))
    return records.frame(event.SerializeToString())


@pytest.fixture
def file(run):
    run.mkdir()
    return run / "events.out.tfevents.1.test"


def steps(reader):
    return reader.scalar_table()["step"].tolist()


@pytest.mark.parametrize("name", EXPECTED)
def test_reads_every_kind_from_other_writers(name):
    reader = EventReader(SAMPLES / name)
    tags = reader.tags()
    assert [point.step for point in reader.scalars("loss")] == [0, 5, 10]
    assert [point.value for point in reader.scalars("loss")] == [1, 0.5, float(np.float32(0.1))]
    (histogram,) = reader.histograms("hist")
    assert (histogram.step, histogram.counts.sum()) == (10, 20)
    assert histogram.edges[[0, -1]].tolist() == [-1, 2]
    assert len(histogram.edges) == len(histogram.counts) + 1
    assert reader.images(*tags["images"])[0].pixels().shape == (4, 6, 3)
    (sound,) = reader.audio(*tags["audio"])
    assert (sound.sample_rate, sound.samples().shape) == (8000, (80, 1))
    assert np.ravel(reader.text(*tags["text"])[0].value).tolist() == ["**hello** é"]
    assert [node.name for node in reader.graph().node] == EXPECTED[name]["graph_nodes"]
    assert reader.run_metadata("step_10").step_stats.dev_stats[0].device.endswith("CPU:0")
    assert reader.last_step == 10


def test_meta_graph_and_raw_tensors():
    assert EventReader(SAMPLES / "tf_v1").meta_graph().graph_def.node[0].name == "x"
    reader = EventReader(SAMPLES / EXPECTED["tf_v2"]["file"])
    expected = EXPECTED["tf_v2"]["tensors"]["hist"]["values"]
    assert [entry.value.tolist() for entry in reader.tensors("hist")] == expected


@pytest.mark.parametrize(
    ("method", "arguments", "words"),
    [
        ("scalars", ["los"], "no scalars with the tag 'los'. Did you mean 'loss'"),
        ("scalars", ["hist"], r"Read that tag with histograms\(\)"),
        ("tensors", ["loss"], r"Read that tag with scalars\(\)"),
        ("run_metadata", ["step_1"], "Did you mean 'step_10'"),
        ("meta_graph", [], "no meta graph"),
    ],
)
def test_what_is_absent_is_named_with_what_is_near(method, arguments, words):
    with pytest.raises(MissingDataError, match=words):
        getattr(EventReader(SAMPLES / "tensorboardx"), method)(*arguments)


def test_the_folder_above_the_runs_points_to_one():
    with pytest.raises(MissingDataError, match="no event files. Did you mean the run .*boardx"):
        EventReader(SAMPLES).scalars("loss")


def test_a_run_that_has_not_begun_is_empty_and_stays_untouched(run):
    reader = EventReader(run)
    assert reader.last_step is None and not any(reader.tags().values())
    assert pd.DataFrame(reader.scalar_table()).shape == (0, 4)
    assert not run.exists()


def test_pandas_takes_the_table(writer, read):
    for step in range(3):
        writer.log({"a": step, "b": -step}, step)
    table = pd.DataFrame(read().scalar_table()).pivot(index="step", columns="tag", values="value")
    assert table.to_dict("list") == {"a": [0, 1, 2], "b": [0, -1, -2]}
    assert read().scalar_table(["b"])["tag"].tolist() == ["b"] * 3


def test_a_file_that_grows_a_byte_at_a_time_shows_each_record_once_it_is_whole(file, run):
    parts = [record(step) for step in range(3)]
    ends = np.cumsum([len(part) for part in parts])
    reader = EventReader(run)
    with file.open("wb", buffering=0) as out:
        for size, byte in enumerate(b"".join(parts), start=1):
            out.write(bytes([byte]))
            reader.reload()
            assert steps(reader) == list(range((ends <= size).sum()))


def test_reload_reads_only_what_is_new(file, run):
    file.write_bytes(record(1))
    reader = EventReader(run)
    with file.open("r+b") as out:
        out.write(bytes(len(record(1))) + record(2))  # Reading the first again would raise.
    reader.reload()
    assert steps(reader) == [1, 2]


def test_reload_forgets_files_that_were_cut_or_deleted(file, run):
    file.write_bytes(record(1) + record(2))
    reader = EventReader(run)
    file.write_bytes(record(7))
    reader.reload()
    assert steps(reader) == [7]
    file.unlink()
    reader.reload()
    assert reader.last_step is None


@pytest.mark.parametrize("block", [20, 64, 1 << 22])
def test_a_flipped_bit_anywhere_is_reported_and_costs_one_record(file, run, monkeypatch, block):
    monkeypatch.setattr(_scanning, "_BLOCK", block)
    parts = [record(step) for step in (1, 2, 3)]
    whole, size = b"".join(parts), len(parts[0])
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        file.write_bytes(damaged)
        with pytest.raises(CorruptSceneError, match=f"{file.name}.*byte {place // size * size}:"):
            EventReader(run)
        reader = EventReader(run, skip_damage=True)
        assert steps(reader) == [step for step in (1, 2, 3) if step != place // size + 1]
        assert len(reader.damage) == 1


def test_records_that_are_not_events_are_damage_and_absurd_lengths_allocate_nothing(file, run):
    file.write_bytes(records.frame(b"\xff" * 30) + record(1) + records.head(2**62) + bytes(99))
    reader = EventReader(run, skip_damage=True)
    assert steps(reader) == [1]
    assert reader.damage == [f"{file} is damaged at byte 0: a record is not a valid event."]


def test_damage_after_loading_is_still_caught(writer, run):
    writer.text("t", "a" * 100, 0)
    reader = EventReader(run)
    (file,) = run.iterdir()
    file.write_bytes(file.read_bytes().replace(b"aaaa", b"aaab"))
    with pytest.raises(CorruptSceneError, match="fails its checksum"):
        reader.text("t")


def test_nothing_is_sampled_and_records_may_exceed_a_block(writer, read):
    for step in range(12_000):
        writer.scalar("x", 0.0, step)
    writer.text("long", "a" * 5_000_000, 0)
    writer.scalar("x", 0.0, 12_000)
    assert steps(read()) == list(range(12_001))
    assert len(read().text("long")[0].value) == 5_000_000


def test_the_fast_path_for_scalars_agrees_with_parsing(file, run, monkeypatch):
    rng = random.Random(0)
    parts = []
    for _ in range(2000):
        step = rng.choice([1, -1]) * rng.getrandbits(rng.randint(0, 62))
        tag = rng.choice(["a", "b", "\x15" * 5, "é" * 70, "c" * 500])
        if rng.random() < 0.8:
            parts.append(record(step, tag, simple_value=rng.uniform(-9, 9)))
        else:  # Its last five bytes look like a scalar's.
            parts.append(record(step, "i", image={"encoded_image_string": b"\x15" * 9}))
    file.write_bytes(b"".join(parts))
    fast = EventReader(run)
    monkeypatch.setattr(_index, "plain_scalars", lambda block: [])
    plain = EventReader(run)
    assert fast.tags() == plain.tags() and len(fast.tags()["scalars"]) == 5
    for key in plain._index.series():
        found, expected = (reader._index.files[0].series[key] for reader in (fast, plain))
        np.testing.assert_array_equal(found, expected)


def test_all_repeats_still_leave_out_what_was_rewound(run, writer):
    for step in (0, 0, 1, 1):
        writer.scalar("a", step, step)
    writer.rewind(0)
    assert [point.step for point in EventReader(run, repeats="all").scalars("a")] == [0, 0]
