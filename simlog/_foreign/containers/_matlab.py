"""MATLAB's files. SciPy reads those up to version 7, and version 7.3 is HDF5."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._derived import as_text, mapped, squeezed, transposed
from simlog._foreign.containers._flat import PackedFile
from simlog._foreign.containers._tree import TEXT, Array, Tree
from simlog._storage import Storage
from simlog.errors import import_extra

_CLASSES = {"double": "f8", "single": "f4", "logical": "?"}


class _Mat(PackedFile):
    def unpack(self, name: str = "") -> dict[str, NDArray[Any]]:
        """Unpack all arrays at once. The fields of a struct lie under its name."""
        matlab = import_extra("scipy.io.matlab", "matlab")
        with self.stream() as stream:
            classes = {name: kind for name, _, kind in matlab.whosmat(stream)}
            loaded = matlab.loadmat(stream)
        found, waiting = {}, [item for item in loaded.items() if not item[0].startswith("__")]
        for path, value in waiting:
            if not isinstance(value, np.ndarray):  # a sparse matrix
                found[path] = np.empty((), object)
            elif type(value) is np.ndarray and value.dtype.names and value.size == 1:
                waiting += [(f"{path}/{key}", value.flat[0][key]) for key in value.dtype.names]
            elif value.dtype.kind == "U":
                found[path] = np.squeeze(value if value.size else np.array("")).astype(TEXT)
            else:
                # Whole numbers are stored in the smallest type that holds them.
                dtype = _CLASSES.get(classes.get(path, "")) if value.dtype.kind in "iu" else None
                found[path] = value.astype(dtype or value.dtype, copy=False)
        return found


def matlab_tree(storage: Storage) -> Tree:
    tree = Tree(file := _Mat(storage), {}, {"": {}}, [])
    for path, values in file.unpack().items():
        is_array = values.dtype.kind in "biufcT"
        obstacle = None if is_array else "it is a cell array, a sparse matrix or an object"
        array = Array(file, path, values.shape, values.dtype, (None,) * values.ndim, {})
        tree.arrays[path] = squeezed(array._replace(address=path, obstacle=obstacle))
    return tree


def _complex(stored: NDArray[Any], out: NDArray[Any]) -> None:
    out.real, out.imag = stored["real"], stored["imag"]


def as_in_matlab(array: Array) -> Array:
    """A dataset of HDF5 that MATLAB has written, which has its axes reversed. Others stay."""
    kind = array.attrs.get("MATLAB_class")
    if kind is None or array.obstacle:
        return array
    if "MATLAB_empty" in array.attrs or "MATLAB_object_decode" in array.attrs:
        return array._replace(obstacle="it is empty, or an object")  # Its numbers are no values.
    attrs = {key: one for key, one in array.attrs.items() if not key.startswith("MATLAB_")}
    array = squeezed(transposed(array._replace(attrs=attrs)))
    if array.dtype.names == ("real", "imag"):
        return mapped(array, np.promote_types(array.dtype["real"], np.complex64), _complex)
    if kind == "char" and array.ndim:
        return as_text(array)
    return mapped(array, bool) if kind == "logical" else array
