"""Checksummed records, shared by event files and scene files."""

from simlog.records._framing import (
    HEAD,
    OVERHEAD,
    TAIL,
    BadRecord,
    Buffer,
    ShortRecord,
    checksum,
    frame,
    head,
    payload_length,
    tail,
    unframe,
)
from simlog.records._scanning import Block, blocks, gather, next_head
