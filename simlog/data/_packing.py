"""Arrays of several leaves to one with an axis of channels, and back, in any array library."""

import itertools
import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._frames import channel_axes, doubtful_axes
from simlog._model import Description
from simlog.arrays import like
from simlog.data._normalized import figure_like
from simlog.errors import InputError
from simlog.losses import backend_for

_FAR = 1e9  # So many deviations from the mean lies only a fill value, or a blow-up.


class _Part:
    """One leaf's channels. `levels` are axes in space that become channels too."""

    def __init__(
        self, name: str, leaf: Description, offset: Any, scale: Any, levels: Sequence[int] = ()
    ) -> None:
        self.name, self.leaf = name, leaf
        axes = {*channel_axes(leaf), *levels}
        axes |= {axis.index for axis in leaf.others if axis.length == 1}
        if not (leaf.space or leaf.rows):
            axes = set(range(len(leaf.axes)))
        spread = np.broadcast_shapes(offset.shape, scale.shape, (1,) * len(leaf.axes))
        axes |= {axis for axis in doubtful_axes(leaf) if spread[axis - len(leaf.axes)] > 1}
        self.axes = sorted(axes)
        self.cells = [axis for axis in leaf.axes if axis.index not in axes]
        self.lengths = tuple(leaf.shape[axis] for axis in self.axes)
        shape = [axis.length if axis.index in axes else 1 for axis in leaf.axes]
        try:
            self.offset, self.scale = (np.broadcast_to(x, shape).ravel() for x in (offset, scale))
        except ValueError:
            raise InputError(
                f"The statistics of {name!r} have the shape {scale.shape}, and a value for each of "
                f"its channels takes {tuple(shape)}."
            ) from None

    def levels_over(self, surface: "_Part") -> list[int]:
        """The one axis that a volume has beyond those of a surface, if that is beyond doubt."""
        if (len(self.cells), len(surface.cells)) != (3, 2):
            return []
        mark = attrgetter("length" if self.leaf.guessed or surface.leaf.guessed else "name")
        found = [
            level.index
            for level in self.cells
            if sorted(mark(axis) for axis in self.cells if axis is not level)
            == sorted(map(mark, surface.cells))
        ]
        return found if len(found) == 1 else []

    def names(self) -> list[str]:
        labels = {part.axis: part.labels for part in self.leaf.components}
        long = [self.leaf.axes[axis] for axis in self.axes if self.leaf.shape[axis] > 1]
        each = (labels.get(axis.index) or range(axis.length) for axis in long)
        return [".".join(map(str, [self.name, *entry])) for entry in itertools.product(*each)]

    def order(self, place: int) -> list[int]:
        """The leaf's axes as the packed array has them, counted from the end."""
        cells = [axis.index for axis in self.cells]
        return [axis - len(self.leaf.axes) for axis in (*cells[:place], *self.axes, *cells[place:])]


class Packing:
    """`leaves` has each one's description, offset and scale. `axis` counts in a frame."""

    def __init__(self, leaves: Mapping[str, tuple[Description, Any, Any]], axis: int) -> None:
        parts = [_Part(name, *leaf) for name, leaf in leaves.items()]
        flat = min(parts, key=lambda part: (len(part.cells) != 2, part.leaf.guessed))
        self._parts = [_Part(one.name, *leaves[one.name], one.levels_over(flat)) for one in parts]
        main = max(self._parts, key=lambda part: (len(part.cells), not part.leaf.guessed))
        dims = [axis.name for axis in main.cells]
        for part in self._parts:
            if part.cells and len(part.cells) != len(dims):
                raise _different_cells(part, part.leaf.shape, main, main.leaf.shape)
            if not part.leaf.guessed and {axis.name for axis in part.cells} == set(dims):
                part.cells.sort(key=lambda axis: dims.index(axis.name))
        if not -len(dims) - 1 <= axis <= len(dims):
            raise InputError(
                f"A frame has the axes {dims} and one of channels, and no axis {axis}."
            )
        self._rank, self._place = len(dims), axis % (len(dims) + 1)
        self._axis = self._place - self._rank - 1  # from the end, so any axes may lead
        self.names = [name for part in self._parts for name in part.names()]
        ends = itertools.accumulate((len(part.scale) for part in self._parts), initial=0)
        after = (slice(None),) * (self._rank - self._place)
        self._slots: list[Any] = [(..., slice(*pair), *after) for pair in itertools.pairwise(ends)]
        self._offset, self._scale = (
            np.concatenate(figures).reshape(-1, *[1] * len(after))
            for figures in zip(*((part.offset, part.scale) for part in self._parts), strict=True)
        )

    def _piece(self, part: _Part, values: Any) -> Any:
        """A view with the axes of the packed array."""
        order, shape = part.order(self._place), tuple(values.shape)
        lead = len(shape) - len(order)
        if lead < 0 or tuple(shape[lead + axis] for axis in part.axes) != part.lengths:
            raise InputError(
                f"{part.name!r} has the shape {shape}, which does not end with the axes "
                f"{list(part.leaf.dims)} of a frame, such as {part.leaf.shape}."
            )
        cells = [shape[lead + axis.index] for axis in part.cells] or [1] * self._rank
        cells.insert(self._place, len(part.scale))
        if order != sorted(order):
            values = _transposed(values, [*range(lead), *(len(shape) + axis for axis in order)])
        return values.reshape((*shape[:lead], *cells))

    def _pieces(self, arrays: Sequence[Any]) -> tuple[list[Any], list[int]]:
        """And the shape of the packed array. Numbers and leading axes are broadcast."""
        pieces = [self._piece(*pair) for pair in zip(self._parts, arrays, strict=True)]
        frames = [list(piece.shape[-self._rank - 1 :]) for piece in pieces]
        for frame in frames:
            frame[self._axis] = len(self.names)
        fields = [n for n, part in enumerate(self._parts) if part.cells] or [0]
        first = fields[0]
        for n in fields:
            if frames[n] != frames[first]:
                parts = self._parts
                raise _different_cells(parts[n], arrays[n].shape, parts[first], arrays[first].shape)
        leading = [tuple(piece.shape[: -self._rank - 1]) for piece in pieces]
        try:
            return pieces, [*np.broadcast_shapes(*leading), *frames[first]]
        except ValueError:
            by_name = {part.name: one for part, one in zip(self._parts, leading, strict=True)}
            raise InputError(f"The axes before those of a frame differ: {by_name}.") from None

    def joined(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """NumPy's arrays in their channels, as they are."""
        pieces, shape = self._pieces(arrays)
        out = np.empty(shape, np.result_type(*pieces))
        for piece, slot in zip(pieces, self._slots, strict=True):
            out[slot] = piece
        return out

    def pack(self, arrays: Sequence[Any], masks: Sequence[Any]) -> Any:
        """A mask is true where a leaf's cells are missing, or None."""
        model = next((one for one in arrays if not isinstance(one, np.ndarray)), None)
        if model is None:
            return self._pack_numpy(arrays, masks)
        backend, xp = backend_for(model), backend_for(model).xp
        model = backend.inexact(model)
        arrays = [backend.inexact(_beside(model, one)) for one in arrays]
        pieces, shape = self._pieces(arrays)
        for n, (part, slot) in enumerate(zip(self._parts, self._slots, strict=True)):
            offset, scale = (figure_like(x[slot], pieces[n]) for x in (self._offset, self._scale))
            pieces[n], shape[self._axis] = pieces[n] - offset, len(part.scale)
            if masks[n] is not None:
                pieces[n] = xp.where(self._piece(part, _beside(model, masks[n])), 0, pieces[n])
            pieces[n] = xp.broadcast_to(pieces[n] / scale, shape)
        return xp.concatenate(pieces, self._axis)

    def _pack_numpy(self, arrays: Sequence[NDArray[Any]], masks: Sequence[Any]) -> NDArray[Any]:
        pieces, shape = self._pieces(arrays)
        fields = [one for one, part in zip(pieces, self._parts, strict=True) if part.cells]
        wide = [one.dtype for one in fields or pieces if one.dtype.kind in "fc"]
        wide += [np.dtype(np.complex64) for one in (*pieces, self._offset) if np.iscomplexobj(one)]
        out = np.empty(shape, np.result_type(np.float32, *wide))
        with np.errstate(all="ignore"):
            for part, piece, mask, slot in zip(
                self._parts, pieces, masks, self._slots, strict=True
            ):
                target, offset = out[slot], figure_like(part.offset, piece)
                # One channel stays in the cache, and NumPy is slow along a short last axis.
                for n, scale in enumerate(part.scale.tolist()):
                    channel: Any = (..., slice(n, n + 1), *slot[2:])
                    values = np.subtract(piece[channel], offset[n], target[channel])
                    values /= scale
                if mask is not None:
                    np.copyto(target, 0, where=self._piece(part, mask))
            if not abs(np.vdot(out, out)) < _FAR**2:  # One quick pass clears most arrays.
                self._require_sound(out)
        return out

    def _require_sound(self, out: NDArray[Any]) -> None:
        is_sound = abs(out) < (math.inf if (self._scale == 1).all() else _FAR)
        if not is_sound.all():
            where = np.unravel_index(is_sound.argmin(), out.shape)
            raise InputError(
                f"The channel {self.names[where[self._axis]]!r} would have the value "
                f"{out[where]:.3g}. If such cells are missing, pass a masked array, or say "
                "so with annotate(name, fill_value=...) or valid=. They then become 0."
            )

    def unpack(self, array: Any) -> dict[str, Any]:
        shape = tuple(array.shape)
        if len(shape) <= self._rank or shape[self._axis] != len(self.names):
            raise InputError(
                f"The array has the shape {shape}, and its axis {self._axis} should have the "
                f"{len(self.names)} channels {self.names}."
            )
        array = array * figure_like(self._scale, array) + figure_like(self._offset, array)
        lead, leaves = len(shape) - self._rank - 1, {}
        cells = [axis for axis in range(lead, len(shape)) if axis != lead + self._place]
        for part, slot in zip(self._parts, self._slots, strict=True):
            values, order = array[slot], part.order(self._place)
            if not part.cells:  # A number was spread over the cells.
                values = values.mean(axis=tuple(cells)) if cells else values
                leaves[part.name] = values.reshape((*shape[:lead], *part.lengths))
                continue
            place = lead + self._place
            values = values.reshape((*shape[:place], *part.lengths, *shape[place + 1 :]))
            back = lead + np.argsort(order)
            leaves[part.name] = _transposed(values, [*range(lead), *back.tolist()])
        return leaves


def _transposed(array: Any, order: list[int]) -> Any:
    return array.permute(order) if hasattr(array, "permute") else array.transpose(order)


def _beside(model: Any, array: Any) -> Any:
    """A NumPy array in the library of `model`, and on its device."""
    if not isinstance(array, np.ndarray):
        return array
    if not hasattr(model, "new_tensor"):
        return backend_for(model).xp.asarray(array)
    dtype = None if array.dtype.kind in "bc" else model.real.dtype
    return like(model.detach(), np.array(array)).to(dtype)


def _different_cells(a: _Part, shape_a: Any, b: _Part, shape_b: Any) -> InputError:
    return InputError(
        f"{a.name!r}, of the shape {tuple(shape_a)}, and {b.name!r}, of {tuple(shape_b)}, have "
        "different cells, so they make no channels of one array. If an axis holds channels, name "
        "it, as in annotate(name, dims=('channel', 'y', 'x'))."
    )
