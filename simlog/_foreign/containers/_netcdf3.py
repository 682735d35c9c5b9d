"""NetCDF-3. SciPy parses the header, and the values are read where they lie."""

import math
from typing import Any

import numpy as np

from simlog._foreign.containers._decoding import coding_in, default_fill
from simlog._foreign.containers._derived import mapped, with_strings
from simlog._foreign.containers._flat import SingleFile
from simlog._foreign.containers._tree import Array, Tree, plain
from simlog._storage import Storage
from simlog.errors import import_extra


def _header(stream: Any) -> tuple[dict[str, Any], list[Any]]:
    """The attributes and the variables."""
    attrs, variables = dict[str, Any](), list[Any]()

    # As it is, it would go on to read or to map all values, which a large file or a URL forbids.
    class Header(import_extra("scipy.io", "netcdf").netcdf_file):  # type: ignore[misc]
        def _read_gatt_array(self) -> None:
            attrs.update(self._read_att_array())

        def _read_var_array(self) -> None:
            stream.read(4)
            variables.extend(self._read_var() for _ in range(self._unpack_int()))

    Header(stream, mmap=False).close()
    return attrs, variables


def netcdf3_tree(storage: Storage) -> Tree:
    file, arrays, along_records = SingleFile(storage), {}, []
    with file.stream() as stream:
        count = int.from_bytes(stream.peek(8)[4:8], signed=True)  # of the records
        attrs, variables = _header(stream)
        for name, dims, shape, own, _, _, code, start, _ in variables:
            name, dtype = name.encode("latin-1").decode(errors="replace"), np.dtype(code)
            if shape[:1] == (None,):
                along_records.append(name)
            shape = tuple(1 if size is None else int(size) for size in shape)
            coding = coding_in(own) | default_fill(dtype)
            array = Array(file, name, shape, dtype, dims, plain(own), coding=coding)
            arrays[name] = array._replace(address=int(start))
        sizes = {name: math.prod(one.shape) * one.dtype.itemsize for name, one in arrays.items()}
        for name in arrays.keys() - along_records:
            file.require_bytes(arrays[name].address + sizes[name])
        # The variables of a record are padded to four bytes, unless there is only one.
        padding = 4 if len(along_records) > 1 else 1
        record = sum(sizes[name] + -sizes[name] % padding for name in along_records)
        if record:
            first_end = max(arrays[name].address + sizes[name] for name in along_records)
            if count < 0:  # A writer that streams cannot know it.
                count = max((file.stamp[0] - first_end) // record + 1, 0)
            file.require_bytes(first_end + (count - 1) * record)
    for name in along_records:
        shape = (count, *arrays[name].shape[1:])
        arrays[name] = arrays[name]._replace(shape=shape, record_bytes=record)
    for name, array in arrays.items():
        if not array.dtype.isnative:
            arrays[name] = mapped(array, array.dtype.newbyteorder())
    return Tree(file, with_strings(arrays), {"": plain(attrs)}, [])
