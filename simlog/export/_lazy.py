"""A scene as an xarray Dataset, whose values are read when they are used."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from simlog._foreign import JSON_KEYS
from simlog._model import covers
from simlog.errors import InputError, warn
from simlog.export import _table
from simlog.export._attributes import encoded
from simlog.export._columns import Columns, columns_of
from simlog.scene import Scene, source_of, storage_of

# With less, Dask spends more time on a task than reading takes.
_CHUNK_BYTES = 32 << 20


class _Variable(xarray.Variable):
    """xarray names Dask's arrays by the time of the scene's folder, which a write leaves alone."""

    __slots__ = ()

    def chunk(self, *arguments: Any, **options: Any) -> xarray.Variable:
        for given in (options, options.get("from_array_kwargs") or {}):
            if given.get("name"):
                given["name"] += self.encoding.get("revision", "")
        plain = xarray.Variable(self.dims, self._data, self.attrs, self.encoding, fastpath=True)
        return plain.chunk(*arguments, **options)


class _LeafArray(BackendArray):
    def __init__(self, found: Columns, variable: _table.Variable, revision: str) -> None:
        self._revision = revision  # for Dask, which knows an array by its pickle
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


def dataset(
    scene: Scene, drop: str | Iterable[str], shapes: str | None, decoders: dict[str, Any]
) -> xarray.Dataset:
    """`decoders` are those of `xarray.decode_cf`. Values stay as stored unless one is asked for."""
    if shapes not in (None, "all", "sample"):
        raise InputError(f"shapes must be 'all' or 'sample', not {shapes!r}.")
    dropped = [drop] if isinstance(drop, str) else list(drop)
    names = [name for name in scene.fieldnames if not covers(dropped, name)]
    sample = storage_of(scene).request_bytes > 0 if shapes is None else shapes == "sample"
    found = columns_of(scene, scene.frames, names, sample=sample)
    if obstacles := _table.obstacles(found):
        listed = "; ".join(f"{name!r}: {reason}" for name, reason in obstacles.items())
        warn(
            f"xarray cannot show some leaves of {scene.path}. {listed}. Read them with "
            "Scene.read_array, and name them in drop_variables to silence this.",
        )
        found.drop(obstacles)
    table = _table.Table(found)
    variables: dict[str, Any] = {}
    coordinates = {name: tuple(one) for name, one in table.coordinates.items()}
    properties, keys = encoded(scene.properties)
    if keys:
        coordinates["frame"] += ({JSON_KEYS: json.dumps(keys)},)
    revision = hashlib.sha256(repr(source_of(scene).revision()).encode()).hexdigest()[:16]
    for variable in table.variables:
        chunks = dict(zip(variable.dims, variable.shape, strict=True))
        if not variable.column.static:
            chunks["frame"] = variable.frames_in(_CHUNK_BYTES)
        lazy = indexing.LazilyIndexedArray(_LeafArray(found, variable, revision))
        encoding = {"preferred_chunks": chunks, "revision": revision}
        (coordinates if variable.name in table.labels else variables)[variable.name] = _Variable(
            variable.dims, lazy, encoded(variable.attrs).values, encoding
        )
    result = xarray.Dataset(variables, xarray.Coordinates(coordinates), properties)
    result = result.drop_vars(dropped, errors="ignore")
    asked = {key: one for key, one in decoders.items() if one is not None}
    if asked.get("decode_times") or asked.get("decode_timedelta"):
        off = dict.fromkeys(("decode_times", "mask_and_scale", "concat_characters"), False)
        decoded = xarray.decode_cf(result, **off | {"decode_coords": False} | asked)
        for name, one in decoded.variables.items():
            if name in variables and one.dtype != result[name].dtype:
                result[name] = _Variable(one.dims, one, one.attrs, one.encoding)
    return result
