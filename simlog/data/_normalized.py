"""Normalisation by given statistics, and the way back."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._frames import Convention, Lineup
from simlog.arrays import to_numpy
from simlog.data._columns import BatchRequest, Column
from simlog.data._missing import MaskedStream
from simlog.data._scene_streams import StaticStream
from simlog.data._statistics import CONVENTIONS, Statistics
from simlog.data._streams import DataStream, Elementwise, SourceStream, as_stream
from simlog.data._windows import WindowIndex
from simlog.errors import InputError, InputTypeError, MissingDataError, suggest, warn

_METHODS = {"std": ("mean", "std"), "rms": ("rms",), "range": ("min", "max")}
_FAR = 10  # A network that expects values of about 1 is harmed by these.


class NormalizedStream(DataStream):
    """`(stream - offset) / scale`, in float32 unless the stream is wider.

    The missing cells of a stored leaf become 0.

    Args:
        stream: A stream, or a leaf's name.
        statistics: One leaf's `Statistics`, a dict with its keys, or for a stored leaf all that
            `Dataset.statistics` returned.
        method: "std" gives mean 0 and deviation 1, "rms" only divides, and "range" maps onto
            0 to 1.

    Attributes:
        offset: What is subtracted from each component.
        scale: What each is divided by. It is 1 for a component that never varies, and at least 1
            for one that varies only by rounding.

    Raises:
        MissingDataError: `statistics` lacks the leaf.
        InputError: The method is unknown, or the statistics are not finite.

    Example:
        >>> runs = Dataset.open({"u": np.arange(6.0)}, time_axis=0)
        >>> BatchReader(runs, NormalizedStream("u", runs.statistics(), method="range"))[:3]
        array([0. , 0.2, 0.4])
    """

    def __init__(self, stream: str | DataStream, statistics: Any, *, method: str = "std") -> None:
        if method not in _METHODS:
            raise InputError(f"method must be 'std', 'rms' or 'range', not {method!r}.")
        source = as_stream(stream)
        statistics = _of_source(source, statistics, _METHODS[method])
        *offset, scale = _figures(source, statistics, _METHODS[method])
        name = getattr(source, "name", None)
        convention = CONVENTIONS.get(statistics) if isinstance(statistics, Statistics) else None
        self._conventions: dict[str, Convention] = {}
        # Another leaf's statistics may be meant for their scale alone.
        if name and convention and convention.leaf.name in (name, *leaves_below(name)):
            self._conventions[convention.leaf.name] = convention
            if isinstance(source, SourceStream):
                source = SourceStream(convention.leaf.name)
        self._source = source
        self._masked = source
        if isinstance(source, SourceStream | StaticStream):
            self._masked = MaskedStream(source)
        self.offset: NDArray[Any] = offset[0] if offset else np.zeros_like(scale)
        scale = scale - self.offset if method == "range" else scale
        self.scale: NDArray[Any] = _divisor(scale, self.offset, statistics)
        self._centre = self.offset + scale / 2 * (method == "range")
        operands = [self._masked, self.offset, self.scale]
        self._inputs = [Elementwise(_forward, operands, "normalised {}")]

    def _compute(self, request: BatchRequest) -> Column:
        return self._inputs[0]._column(request)

    def _check(self, index: WindowIndex) -> None:
        """The statistics are those of the stored components, and a symmetry mixes them."""
        name = getattr(self._source, "name", "")
        cutters = {
            cutter
            for scene, cutter in index.cutters.items()
            if name not in index.alignments.get(scene, ())
        }
        reaches = (
            one.reach(name, self._centre, self.scale)
            for one in cutters
            if name in one.shapes and _fits(self._centre.shape, one.shapes[name])
        )
        if (reach := max(reaches, default=0)) > _FAR:
            warn(
                f"The symmetries change the signs or the order of the components of {name!r}, and "
                f"its statistics do not allow for that: normalised values reach about {reach:.0f}. "
                "Leave out a symmetry that the flow lacks, or give all components a mean of 0 and "
                "one scale, as in NormalizedStream(name, {'mean': 0, 'std': statistics.rms.max()})."
            )

    def inverse(self, values: Any) -> Any:
        """Undo the normalisation.

        Args:
            values: A stream, or an array of NumPy, JAX, PyTorch or TensorFlow.

        Returns:
            `values * scale + offset`, of the same kind. Gradients pass through.
        """
        if isinstance(values, DataStream):
            return Elementwise(_backward, [values, self.offset, self.scale], "inverse({})")
        return _backward(values, self.offset, self.scale)

    def __repr__(self) -> str:
        return f"NormalizedStream({self._source!r})"


def leaves_below(name: str) -> tuple[str, str]:
    """Where a masked array, or a DataArray, has its numbers."""
    return f"{name}.data", f"{name}.values"


def shared_conventions(groups: Iterable[Mapping[str, Convention]]) -> dict[str, Convention]:
    """Those of several sets of statistics. A reader can give a leaf in one way only."""
    lineup = Lineup()
    for group in groups:
        for name, (leaf, path) in group.items():
            if lineup.add({name: leaf}, path):
                raise InputError(
                    f"{name!r} is normalised by statistics of {lineup.conventions[name].path} and "
                    f"of {path}, which differ in its units or axes. Take both from parts of one "
                    "dataset."
                )
    return lineup.conventions


def _fits(shape: tuple[int, ...], frame: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], frame[::-1], strict=False)
    return len(shape) <= len(frame) and all(size in (1, other) for size, other in pairs)


def _is_statistics(value: Any, keys: tuple[str, ...]) -> bool:
    if isinstance(value, Mapping):  # Leaves, too, may be called "mean" or "rms".
        return all(
            key in value and not isinstance(value[key], Statistics | Mapping) for key in keys
        )
    return isinstance(value, Statistics)


def _of_source(source: DataStream, statistics: Any, keys: tuple[str, ...]) -> Any:
    inside = statistics.values() if isinstance(statistics, Mapping) else ()
    if not _is_statistics(statistics, keys) and any(_is_statistics(one, keys) for one in inside):
        name = getattr(source, "name", None)
        if name is None:
            raise InputError(
                f"{source!r} is not a stored leaf, so say which statistics are meant, as in "
                f"statistics[{next(iter(statistics))!r}]."
            )
        if name not in statistics:
            raise MissingDataError(
                f"There are no statistics of {name!r}.{suggest(name, statistics)}"
            )
        statistics = statistics[name]
    if not _is_statistics(statistics, keys):
        raise InputTypeError(
            f"To normalise {source!r}, pass its Statistics or a dict with the keys {list(keys)}, "
            f"not {statistics!r}."
        )
    return statistics


def _figures(source: DataStream, statistics: Any, keys: tuple[str, ...]) -> list[NDArray[Any]]:
    given = statistics if isinstance(statistics, Mapping) else vars(statistics)
    figures = [to_numpy(given[key]) * np.float64(1) for key in keys]
    for key, figure in zip(keys, figures, strict=True):
        if not np.isfinite(figure).all():
            raise InputError(
                f"Cannot normalise {source!r}: its {key} is {figure}. A scene holds NaN or "
                "infinity. If that marks missing cells, call annotate(name, fill_value=np.nan). "
                "Otherwise leave the scene out."
            )
    return [np.asarray(figure) for figure in figures]


def _divisor(scale: NDArray[Any], offset: NDArray[Any], statistics: Any) -> NDArray[Any]:
    """Rounding, as in `t[k + 1] - t[k]`, must not grow into noise of size 1."""
    rounding: Any = 1000 * np.finfo(float).eps
    if isinstance(statistics, Statistics):  # Its extremes show whether the leaf is in float32.
        ends = np.array([statistics.min, statistics.max])
        with np.errstate(over="ignore"):
            is_single = (ends == ends.astype(np.float32)).all(0) & (ends != ends.round()).any(0)
        rounding = np.where(is_single, 4 * np.finfo(np.float32).eps, rounding)
    is_noise = abs(scale) <= rounding * abs(offset)
    return (
        np.where(scale == 0, 1, np.where(is_noise, np.maximum(abs(offset), 1), scale))
        if is_noise.any()
        else scale
    )


def figure_like(figure: NDArray[Any], values: Any) -> Any:
    """`figure` in a form that `values` combines with, without growing wider than float32 needs."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype):
        narrow = (dtype.itemsize < 8 and dtype.kind not in "iu") or dtype == np.complex64
        single = np.complex64 if figure.dtype.kind == "c" else np.float32
        return figure.astype(single) if narrow else figure
    if hasattr(values, "new_tensor"):  # torch mixes neither with NumPy nor across devices.
        wide = values.new_zeros(1) * values.new_zeros(1).float()
        return wide.new_tensor(figure)
    return figure


def _forward(values: NDArray[Any], offset: NDArray[Any], scale: NDArray[Any]) -> Any:
    missing, values = np.ma.getmask(values), np.asarray(np.ma.filled(values, 0))
    result = (values - figure_like(offset, values)) / figure_like(scale, values)
    result = result if missing is np.ma.nomask else np.where(missing, 0, result)
    return result.astype(np.float32) if values.dtype.kind in "iu" else result


def _backward(values: Any, offset: NDArray[Any], scale: NDArray[Any]) -> Any:
    return values * figure_like(scale, values) + figure_like(offset, values)
