"""The one guess: names for the axes of a leaf of which only the shape is known.

The shape (n, 2) or (n, 3) holds points. In any other, a last or else a first axis of up to 4 beside
longer ones holds components, and the rest is [z,] [y,] x. Axes of length 1 do not count.
"""

from collections.abc import Sequence

from simlog._model._meaning._annotation import Annotation
from simlog._model._meaning._components import components_of, labelled_axes
from simlog._model._meaning._names import XYZ

_MOST_COMPONENTS = 4
MOST_VALUES_IN_A_ROW = 9  # those of a tensor


def guess_names(shape: tuple[int, ...], said: Annotation, row_axis: int | None) -> list[str]:
    """An axis of which nothing can be told is called dim_0, dim_1 and so on."""
    names = [f"dim_{axis}" for axis in range(len(shape))]
    parts = labelled_axes(shape, None, said.components)
    if row_axis is None and said.mesh:
        row_axis = _row_axis_on_mesh(shape, parts)
    elif row_axis is None and _holds_points(shape, said) and parts in ([], [1]):
        row_axis = 0
    if row_axis is not None:
        names[row_axis] = "n" if said.mesh else "particle"
        parts = parts or [axis for axis in range(len(shape)) if axis != row_axis]
    elif not said.mesh and (parts or not _is_short_list(shape, said)):
        parts = parts or _component_axes(shape, said)
        space = [axis for axis in range(len(shape)) if axis not in parts]
        if len(space) != len(said.bounds):
            space = [axis for axis in space if shape[axis] != 1]
        for axis, name in zip(space[::-1], XYZ, strict=False):
            names[axis] = name
    for number, axis in enumerate(parts, 1):
        names[axis] = "vector" if number == 1 else f"vector{number}"
    return names


def _is_short_list(shape: tuple[int, ...], said: Annotation) -> bool:
    """Such as a force or a quaternion, which is no curve."""
    is_placed = said.bounds or said.centering or said.coordinates
    return len(shape) == 1 and shape[0] <= _MOST_COMPONENTS and not is_placed


def _holds_points(shape: tuple[int, ...], said: Annotation) -> bool:
    has_channels = components_of(0, said.components, ()).channels
    is_field = has_channels or said.centering or said.coordinates or len(said.bounds) == 1
    return len(shape) == 2 and shape[1] in (2, 3) and not is_field


def _row_axis_on_mesh(shape: tuple[int, ...], labelled: Sequence[int]) -> int | None:
    free = [axis for axis in range(len(shape)) if axis not in labelled]
    if labelled or not shape:
        return free[0] if len(free) == 1 else None
    # Components come first in scikit-fem and its like.
    is_last = len(shape) > 1 and shape[-1] > MOST_VALUES_IN_A_ROW >= max(shape[:-1])
    return len(shape) - 1 if is_last else 0


def _component_axes(shape: tuple[int, ...], said: Annotation) -> list[int]:
    long = [axis for axis, length in enumerate(shape) if length != 1]
    if not long or len(shape) in (len(said.bounds), len(said.coordinates)):
        return []
    lengths = [shape[axis] for axis in long]
    dimensions = len(long) - 2
    for pair, rest in ((long[-2:], lengths[:-2]), (long[:2], lengths[2:])):
        is_square = dimensions in (2, 3) and shape[pair[0]] == shape[pair[1]] == dimensions
        if is_square and min(rest) > dimensions:
            return pair  # a tensor
    if len(long) > 1 and 0 < lengths[-1] <= _MOST_COMPONENTS and lengths[-1] < max(lengths[:-1]):
        return long[-1:]
    if len(long) > 1 and 0 < lengths[0] <= _MOST_COMPONENTS and lengths[0] < min(lengths[1:]):
        is_small_plane = len(long) == 2 and lengths[1] < 3 * lengths[0]  # such as (4, 6)
        return [] if is_small_plane else long[:1]
    return [axis for axis in (len(shape) - 1, 0) if shape[axis] == 1][:1]
