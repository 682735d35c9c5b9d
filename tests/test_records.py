import pytest
from tensorboard.summary.writer.record_writer import RecordWriter

from simlog import records


def test_checksum_of_the_standard_test_vector():
    assert records.checksum(b"123456789") == 0xC78AB0E5


def test_framing_is_tensorboards(tmp_path):
    with open(tmp_path / "theirs", "wb") as file:
        RecordWriter(file).write(b"payload")
    assert (tmp_path / "theirs").read_bytes() == records.frame(b"payload")


def test_every_cut_is_short_and_every_flip_is_bad():
    record = records.frame(b"payload")
    assert records.unframe(record) == b"payload"
    for position in range(len(record)):
        with pytest.raises(records.ShortRecord):
            records.unframe(record[:position])
        flipped = bytearray(record)
        flipped[position] ^= 1
        with pytest.raises(records.BadRecord):
            records.unframe(flipped)
