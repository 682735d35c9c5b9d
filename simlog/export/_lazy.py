"""A scene as an xarray Dataset, whose values are read when they are used."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from simlog._model import covers
from simlog.errors import InputError
from simlog.export import _table
from simlog.export._columns import Columns, columns_of
from simlog.scene import Scene, storage_of

# With less, Dask spends more time on a task than reading takes.
_CHUNK_BYTES = 32 << 20


class _LeafArray(BackendArray):
    def __init__(self, found: Columns, variable: _table.Variable) -> None:
        # Dask pickles each array, which need not drag the other columns along.
        self._survey = dataclasses.replace(found, columns={})
        self._variable = variable
        self.shape, width = variable.shape, variable.column.width
        # Dask cannot choose chunks for strings of varying width.
        self.dtype = np.dtype(f"U{width}") if width else variable.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> NDArray[Any]:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        single = [not isinstance(index, slice | np.ndarray) for index in key]
        picks = tuple(map(_picked, key, self.shape))
        if self._variable.column.static:
            block = _table.read_blocks(self._survey, [self._variable], [0], picks)[0][0, ...]
        else:
            (block,) = _table.read_blocks(self._survey, [self._variable], list(picks[0]), picks[1:])
        block = block.astype(self.dtype, copy=False)
        return block.squeeze(tuple(axis for axis, one in enumerate(single) if one))


def _picked(index: Any, size: int) -> range | NDArray[np.intp]:
    """xarray sees to it that slices and arrays ascend."""
    if isinstance(index, np.ndarray):
        return index % size if size else index
    return range(size)[index if isinstance(index, slice) else slice(index, index + 1 or None)]


def dataset(scene: Scene, drop: str | Iterable[str], shapes: str | None) -> xarray.Dataset:
    if shapes not in (None, "all", "sample"):
        raise InputError(f"shapes must be 'all' or 'sample', not {shapes!r}.")
    dropped = [drop] if isinstance(drop, str) else list(drop)
    names = [name for name in scene.fieldnames if not covers(dropped, name)]
    sample = storage_of(scene).request_bytes > 0 if shapes is None else shapes == "sample"
    found = columns_of(scene, scene.frames, names, sample=sample)
    if obstacles := _table.obstacles(found):
        listed = "; ".join(f"{name!r}: {reason}" for name, reason in obstacles.items())
        warnings.warn(
            f"xarray cannot show some leaves of {scene.path}. {listed}. Read them with "
            "Scene.read_array, and name them in drop_variables to silence this.",
            stacklevel=4,
        )
        found.drop(obstacles)
    table = _table.Table(found)
    variables: dict[str, Any] = {}
    coordinates = {name: tuple(one) for name, one in table.coordinates.items()}
    for variable in table.variables:
        chunks = dict(zip(variable.dims, variable.shape, strict=True))
        if not variable.column.static:
            chunks["frame"] = variable.frames_in(_CHUNK_BYTES)
        lazy = indexing.LazilyIndexedArray(_LeafArray(found, variable))
        (coordinates if variable.name in table.labels else variables)[variable.name] = (
            xarray.Variable(variable.dims, lazy, variable.attrs, {"preferred_chunks": chunks})
        )
    result = xarray.Dataset(variables, xarray.Coordinates(coordinates), scene.properties)
    return result.drop_vars(dropped, errors="ignore")
