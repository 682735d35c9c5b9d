import itertools

import numpy as np
import pytest
from tensorboard.summary.writer.record_writer import RecordWriter

from simlog import records
from simlog._codec import core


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


def test_the_cores_checksum_is_right_at_every_length_and_from_any_start():
    def bit_by_bit(crc, byte):
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
        return crc

    data = np.random.default_rng(0).bytes(9000)
    wanted = [one ^ 0xFFFFFFFF for one in itertools.accumulate(data, bit_by_bit, initial=2**32 - 1)]
    assert [core().crc32c(data[:size]) for size in range(len(data) + 1)] == wanted
    assert {core().crc32c(data[at:], wanted[at]) for at in range(0, 9000, 7)} == {wanted[-1]}
