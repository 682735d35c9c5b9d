"""A scene as an xarray Dataset, whose values are read when they are used."""

import bisect
import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from simlog._frames import block_length
from simlog._model import Picks, Region, Stored, Wanted, covers, take
from simlog.errors import InputError, warn
from simlog.export._attributes import encoded, typed
from simlog.export._columns import TEXT, array_form, as_array, cast, columns_of
from simlog.export._variables import LeafVariable, Variables, obstacles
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
    def __init__(self, variable: LeafVariable, revision: str) -> None:
        self._revision = revision  # for Dask, which knows an array by its pickle
        # Dask pickles each array, which need not drag the other columns along.
        self._found = dataclasses.replace(variable.series, columns={})
        self._found.survey = variable.series.survey
        self._variable = dataclasses.replace(variable, series=self._found)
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
            block = self._frames([0], picks)[0, ...]
        else:
            block = self._frames(list(picks[0]), picks[1:])
        return block.squeeze(tuple(axis for axis, one in enumerate(single) if one))

    def _frames(self, positions: list[int], picks: Picks) -> NDArray[Any]:
        """Where a frame lacks the leaf, or has a smaller one, the rest of its row is blank."""
        column, shape = self._variable.column, (len(positions), *map(len, picks))
        out = np.empty(shape, self._variable.dtype)
        if not column.is_steady:
            out[...] = self._variable.blank
        by_shape: dict[tuple[int, ...], list[int]] = {}
        for row, position in enumerate(positions if out.size else ()):
            if column.is_at(position):
                by_shape.setdefault(column.shape_at(position), []).append(row)
        for own, rows in by_shape.items():
            inside = tuple(
                one[: bisect.bisect_left(one, n)] for one, n in zip(picks, own, strict=True)
            )
            frames = (
                [column.frame] if column.static else self._found.frames[positions][rows].tolist()
            )
            # Frames that have to be converted take memory of their own meanwhile.
            step = block_length(out[0, ...].nbytes)
            for start in range(0, len(rows), step):
                some = slice(start, start + step)
                self._fill(out, rows[some], frames[some], Region(own, inside))
        return out.astype(self.dtype, copy=False)

    def _fill(self, out: NDArray[Any], rows: list[int], frames: list[int], region: Region) -> None:
        column = self._variable.column
        # Text is stored as bytes, so it is read whole.
        wanted = Wanted(
            column.name, None if column.can_miss else out, None if column.width else region
        )
        for (_, n), stored in source_of(self._found.run).read(frames, [wanted], rows).items():
            array = self._checked(stored, frames[n], region.shape)
            array = take(array, region.picks) if column.width else array
            array = self._found.finished(column, [frames[n]], array[None], region.picks)[0, ...]
            corner = take(out[rows[n], ...], tuple(map(range, array.shape)))
            corner[...] = cast(array, out.dtype, column.name)

    def _checked(self, stored: Stored, frame: int, shape: tuple[int, ...]) -> NDArray[Any]:
        column, form = self._variable.column, array_form(stored.form, stored)
        fits = form.dtype == column.dtype or np.can_cast(form.dtype, column.dtype)
        if not fits or form.shape != shape or form.width > column.width:
            raise InputError(
                f"The leaf {column.name!r} of {self._found.run.path} is {form.dtype} {form.shape} "
                f"at frame {frame}, not {column.dtype} {shape} as expected. Open the scene again "
                "if it was rewritten. A URL whose leaves change shape needs shapes='all'."
            )
        return as_array(stored)


def _picked(index: Any, size: int) -> range | NDArray[np.intp]:
    """xarray sees to it that slices and arrays ascend."""
    if isinstance(index, np.ndarray):
        return index % size if size else index
    return range(size)[index if isinstance(index, slice) else slice(index, index + 1 or None)]


def _lazy(variable: LeafVariable, revision: str) -> xarray.Variable:
    chunks = dict(zip(variable.dims, variable.shape, strict=True))
    if not variable.column.static:
        chunks[variable.dims[0]] = variable.frames_in(_CHUNK_BYTES)
    attrs = typed(encoded(variable.attrs), variable.dtype)
    encoding: dict[str, Any] = {"preferred_chunks": chunks, "revision": revision}
    if variable.dtype.kind == "f":  # By default xarray would declare every NaN a missing cell.
        encoding["_FillValue"] = attrs.pop("_FillValue", None)
    if "coordinates" in attrs:
        encoding["coordinates"] = attrs.pop("coordinates")
    values = indexing.LazilyIndexedArray(_LeafArray(variable, revision))
    return _Variable(variable.dims, values, attrs, encoding)


def dataset(
    scene: Scene, drop: str | Iterable[str], shapes: str | None, decoders: dict[str, Any]
) -> xarray.Dataset:
    """`decoders` are those of `xarray.decode_cf`. Only the times are decoded unasked."""
    if shapes not in (None, "all", "sample"):
        raise InputError(f"shapes must be 'all' or 'sample', not {shapes!r}.")
    dropped = [drop] if isinstance(drop, str) else list(drop)
    names = [name for name in scene.fieldnames if not covers(dropped, name)]
    sample = storage_of(scene).request_bytes > 0 if shapes is None else shapes == "sample"
    found = columns_of(scene, scene.frames, names, sample=sample)
    if reasons := obstacles(found):
        listed = "; ".join(f"{name!r}: {reason}" for name, reason in reasons.items())
        warn(
            f"xarray cannot show some leaves of {scene.path}. {listed}. Read them with "
            "Scene.read_array, and name them in drop_variables to silence this.",
        )
        found.drop(reasons)
    table = Variables(found)
    properties = table.group_attributes()
    variables: dict[str, Any] = {}
    coordinates: dict[str, xarray.Variable] = {}
    for name, own in table.coordinates.items():
        values = np.array(own.values.tolist()) if own.dtype == TEXT else own.values
        coordinates[name] = xarray.Variable(own.dims, values, encoded(own.attrs))
    if decoders["decode_times"] is not False:
        coder = decoders["decode_times"]
        if not isinstance(coder, xarray.coders.CFDatetimeCoder):
            coder = xarray.coders.CFDatetimeCoder(decoders["use_cftime"])
        for clock in table.clocks:
            coordinates[clock.name] = coder.decode(coordinates[clock.name]).load()
    revision = hashlib.sha256(repr(source_of(scene).revision()).encode()).hexdigest()[:16]
    for variable in table.leaves:
        (coordinates if variable.name in table.labels else variables)[variable.name] = _lazy(
            variable, revision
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
