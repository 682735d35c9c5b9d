"""Where statistics and exports decide otherwise than `axes_of`, and programs rely on it.

Each function says how it differs. None of them overrides `components` or `mesh`.
"""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import numpy as np

from simlog._model._axes._meaning import coordinates_by_dim, rules_out_positions
from simlog._model._axes._names import MOST_COMPONENTS, XYZ, bounds_by_dim, names_components
from simlog._model._meaning import labelled_axes


def statistics_components(
    shape: tuple[int, ...], dims: Sequence[str] | None, components: Sequence[str] = ()
) -> tuple[int, ...]:
    """Without names, statistics keep four components apart, also after one axis."""
    dims = dims if dims is not None and len(dims) == len(shape) else None
    named = {axis for axis, dim in enumerate(dims or ()) if names_components(dim)}
    if (axes := named.union(labelled_axes(shape, dims, components))) or dims is not None:
        return tuple(sorted(axes))
    return (len(shape) - 1,) if len(shape) > 1 and shape[-1] <= 4 else ()


class Series(Protocol):
    """A leaf over many frames, as an export sees it."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # the largest length of each axis
    about: dict[str, Any]

    @property
    def dims(self) -> tuple[str, ...] | None: ...
    def lengths(self, axis: int) -> int | tuple[int, ...]: ...


def changing_axes(leaf: Series) -> set[int]:
    return {axis for axis in range(len(leaf.shape)) if isinstance(leaf.lengths(axis), tuple)}


def _typed(leaf: Series, kind: str, names: Collection[str]) -> list[int]:
    """PhiFlow gives each axis a type. Elsewhere its name has to tell."""
    types, dims = leaf.about.get("types") or (), enumerate(leaf.dims or ())
    return [axis for axis, dim in dims if dim in names or kind in types[axis : axis + 1]]


def export_holds_batch(leaf: Series) -> bool:
    """Exports refuse a batch, where a picture shows its middle."""
    return any(leaf.shape[axis] > 1 for axis in _typed(leaf, "batch", {"batch"}))


def export_particle_axis(leaf: Series) -> int | None:
    """Exports take any axis for the one that counts particles, if it is said to."""
    return min(_typed(leaf, "instance", {"particle", "particles", "point", "points"}), default=None)


def export_is_positions(leaf: Series) -> bool:
    """Exports know particles in 1D, and take a table of three rows, or with bounds, for a grid."""
    if len(leaf.shape) != 2 or leaf.dtype.kind not in "fiu" or rules_out_positions(leaf.about):
        return False
    if (axis := export_particle_axis(leaf)) is not None:
        return axis == 0 and leaf.lengths(1) in (1, 2, 3)
    bounds, first = leaf.about.get("bounds") or (), (leaf.dims or ("",))[0]
    on_grid = first in XYZ or (first in bounds if isinstance(bounds, dict) else len(bounds) == 1)
    many = leaf.shape[0] > MOST_COMPONENTS or bool(changing_axes(leaf))
    return many and leaf.lengths(1) in (2, 3) and not on_grid


def export_names_positions(leaf: str) -> bool:
    """Exports match whole words, and know centres but not "r", "q" or "tracers"."""
    words = {"position", "positions", "pos", "points", "x", "xyz", "coords", "coordinates"}
    words |= {"center", "centers", "centre", "centres", "particles"}
    return leaf.rpartition(".")[2].lower() in words


def export_space(leaf: Series) -> list[int]:
    """Exports go by types and bounds too, and take a short axis for components wherever it is."""
    if leaf.dims and "types" in leaf.about:
        return _typed(leaf, "spatial", ())
    every = range(len(leaf.shape))
    names = leaf.dims or list(map(str, every))
    bounded = {*bounds_by_dim(leaf.about, names), *coordinates_by_dim(leaf.about, names)}
    if said := [axis for axis in every if names[axis] in bounded or names[axis] in XYZ]:
        return said
    long = changing_axes(leaf).union(one for one in every if leaf.shape[one] > MOST_COMPONENTS)
    if labelled := labelled_axes(leaf.shape, leaf.dims, leaf.about.get("components", ())):
        long = {axis for axis in every if axis not in labelled and leaf.shape[axis] > 1}
    return [n for n in sorted(long) if names[n] != "batch" and not names_components(names[n])]


def export_guessed_names(count: int, format: str) -> tuple[str, ...]:
    """Exports take axes in space without names for x, y, z, in the order opposite to pictures."""
    return XYZ[:count][:: -1 if format == "phiflow1" else 1]


def export_component_order(
    leaf: Series, dims: Sequence[str], stored: Sequence[str] = ()
) -> tuple[int, ...] | None:
    """Where the component along each of `dims` is; None if they are in that order.

    Exports take the labels of any axis that fit, and else the order `stored`.
    """
    wanted = [dim.lower() for dim in dims]
    for labels in (
        leaf.about.get("components", ()),
        *leaf.about.get("labels", {}).values(),
        stored,
    ):
        given = [str(label).lower() for label in labels]
        if sorted(given) == sorted(wanted):
            return None if given == wanted else tuple(map(given.index, wanted))
    return None
