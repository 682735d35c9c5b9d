"""The machine: files on a disk or behind a URL, locks, threads, executors and memory."""

from simlog._storage._disk import Disk
from simlog._storage._executors import IN_FLIGHT, checked_executor, completions, results
from simlog._storage._forks import after_fork
from simlog._storage._growing import GrowingFile
from simlog._storage._interface import FileChanged, Handle, Status, Storage, attempt
from simlog._storage._lease import lease
from simlog._storage._locations import (
    PathLike,
    disk_of,
    is_url,
    options_for,
    scratch,
    storage_at,
    with_cache,
)
from simlog._storage._locks import Lock
from simlog._storage._memory import WORTH_KEEPING, Recycler
from simlog._storage._remote import Remote
from simlog._storage._signals import handlers_wait, is_in_handler, uninterrupted
from simlog._storage._staging import move_in, staged
from simlog._storage._threads import (
    THREADED_BYTES,
    core_set,
    each,
    in_order,
    share_cores,
    thread_count,
    threads_for,
)
from simlog._storage._turns import take_turn
from simlog._storage._write_ahead import WriteAheadDisk
