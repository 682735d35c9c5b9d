"""NumPy's .npy and .npz files."""

import math
import struct
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._derived import transposed
from simlog._foreign.containers._flat import PackedFile, SingleFile
from simlog._foreign.containers._tree import Array, File, Tree
from simlog._storage import Storage
from simlog.errors import InputError

_PICKLED = "it holds pickled objects, which are never loaded"


def _header(file: File, path: str, stream: IO[bytes]) -> tuple[Array, bool]:
    """The array, with the header's length for its address, and whether it is in Fortran's order."""
    npy = np.lib.format
    version = npy.read_magic(stream)
    if version[0] > 2:
        raise InputError(f"{file.path} has records with names beyond Latin-1. Rename them.")
    read = npy.read_array_header_1_0 if version[0] == 1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)
    array = Array(file, path, shape, dtype, (None,) * len(shape), {}, address=stream.tell())
    return array._replace(obstacle=_PICKLED if dtype.hasobject else None), is_fortran


def _end(array: Array) -> int:
    return 0 if array.obstacle else array.address + math.prod(array.shape) * array.dtype.itemsize


def _in_order(array: Array, is_fortran: bool) -> Array:
    return transposed(array._replace(shape=array.shape[::-1])) if is_fortran else array


def npy_tree(storage: Storage) -> Tree:
    file = SingleFile(storage)
    with file.stream() as stream:
        array, is_fortran = _header(file, "unnamed", stream)
        file.require_bytes(_end(array))
    return Tree(file, {"unnamed": _in_order(array, is_fortran)}, {"": {}}, [])


class _Npz(PackedFile):
    def unpack(self, name: str) -> dict[str, NDArray[Any]]:
        with self.stream() as stream, zipfile.ZipFile(stream).open(name) as member:
            return {name: np.lib.format.read_array(member)}


def npz_tree(storage: Storage) -> Tree:
    tree = Tree(file := _Npz(storage), {}, {"": {}}, [])
    with file.stream() as stream, zipfile.ZipFile(stream) as archive:
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                tree.notes.append(f"{entry.filename!r} of {file.path} is left out: it is no array.")
                continue
            with archive.open(entry) as member:
                array, is_fortran = _header(file, entry.filename.removesuffix(".npy"), member)
            if _end(array) > entry.file_size:
                raise EOFError(f"{entry.filename} ends before its values do")
            if entry.compress_type != zipfile.ZIP_STORED:
                tree.arrays[array.path] = array._replace(address=entry.filename)
                continue
            # A member's bytes follow a header of 30, which ends with the lengths of two more parts.
            stream.seek(entry.header_offset + 26)
            start = entry.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
            array = array._replace(address=start + array.address)
            tree.arrays[array.path] = _in_order(array, is_fortran)
    return tree
