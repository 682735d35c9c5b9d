"""Which panel suits a leaf, and what the page has to know of it."""

import contextlib
import functools
import itertools
from typing import Literal

from simlog import _picture
from simlog._model import XYZ, Description, Kind, Survey, few_frames, names_positions, type_name
from simlog._picture import MeshSeries, PictureKind
from simlog.errors import SimlogError
from simlog.viewer._question import Answer

_SHORT = 12  # A list of up to this many values is drawn as so many curves over time.
_MOST_ENTRIES = 256


class Panel:
    def __init__(self, survey: Survey, name: str) -> None:
        self.survey, self.name = survey, name
        vector = survey.vectors.get(name)
        # The stored ones: several for a vector in separate leaves.
        self.leaves = vector.leaves if vector else (survey.leaf_for(name),)
        self.is_static = self.leaves[0] in survey.static.leaves
        self.probes = few_frames(survey.frames_with(self.leaves))
        self.kind: PictureKind | Literal["text"] = "text"
        self.type = ""
        self.shape: tuple[int, ...] = ()  # the largest that was seen
        self.leaf: Description | None = None  # in that shape
        self.why = ""  # numbers are shown as text
        try:
            self._classify()
        except SimlogError as error:
            self.kind, self.why = "text", str(error)

    def _classify(self) -> None:
        form = self.survey.typical_form(self.leaves[0])
        self.type = form.dtype.name if form.holds_numbers else type_name(form.kind, form.dtype)
        if not form.holds_numbers and form.kind is not Kind.BIG_INT:
            return
        self.shape = form.shape if form.holds_numbers else ()
        leaf = self.leaf = _picture.largest(self.survey, self.name, self.probes)
        self.shape = leaf.shape
        self.kind = "number" if _is_short_list(leaf) else _picture.picture_kind(leaf, self.survey)
        if self.kind == "number" and self.is_static:
            self.kind = "text"
        elif len(self.entries) > _MOST_ENTRIES:
            self.kind, self.why = "text", "It has too many components to draw."

    @property
    def is_complex(self) -> bool:
        return "complex" in self.type

    @property
    def is_bare(self) -> bool:
        return self.kind == "mesh" and self.leaf is not None and _picture.is_bare(self.leaf)

    @property
    def is_between_faces(self) -> bool:
        """Whether what it shows of a cell is the mean of the values on two faces."""
        leaf = self.survey.describe(self.name)
        return leaf.staggered or bool(leaf.vector and leaf.vector.faces)

    @functools.cached_property
    def meshes(self) -> MeshSeries | None:
        mesh = self.leaf.mesh if self.leaf else None
        return MeshSeries(self.survey, mesh, self.probes) if mesh else None

    @functools.cached_property
    def space(self) -> list[str]:
        """The axes of a grid that are drawn, the one that runs across first."""
        if self.leaf is None or self.leaf.mesh or self.kind not in ("line", "plane", "volume"):
            return []
        return [axis.name for axis in _picture.drawn_axes(self.leaf)]

    @functools.cached_property
    def space_units(self) -> dict[str, str]:
        """Those of its positions, by direction, or by the name of an axis that has none."""
        if self.leaf is None:
            return {}
        found = {axis.direction or axis.name: axis.units for axis in self.leaf.axes}
        for direction, name in self.leaf.curvilinear.items():
            found[direction] = self.survey.annotation(name).units
        if self.meshes or self.kind == "particles":
            found |= dict.fromkeys(XYZ, (self.meshes or self.leaf).units)
        return {key: units for key, units in found.items() if units}

    @functools.cached_property
    def entries(self) -> list[str]:
        """A label for each of the values at one place."""
        if self.leaf is None or self.kind == "text" or self.is_bare:
            return [""]
        labels = _picture.entry_labels(self.leaf)
        if self.kind == "number":
            named = {part.axis: part.labels for part in self.leaf.components if not part.guessed}
            long = [axis for axis in self.leaf.axes if axis.length > 1]
            each = [named.get(axis.index) or map(str, range(axis.length)) for axis in long]
            labels = [",".join(names) for names in itertools.product(*each)]
        if not self.is_complex:
            return labels
        pairs = itertools.product(labels, ("real", "imaginary"))
        return [f"{label},{part}" if label else part for label, part in pairs]

    @property
    def is_vector(self) -> bool:
        """Whether it has arrows."""
        if self.leaf is None or self.kind in ("number", "text", "particles"):
            return False
        return bool(_picture.arrow_directions(self.leaf)) and not (self.is_bare or self.is_complex)

    @property
    def parts(self) -> list[str]:
        """What can be chosen to colour a picture, the default first."""
        if self.leaf is None or len(self.entries) == 1 or self.kind in ("number", "particles"):
            return []
        if any(part.channels for part in self.leaf.components):
            return [*self.entries, "magnitude"]
        return ["magnitude", *self.entries]

    @property
    def views(self) -> int:
        if self.kind == "particles":
            return 3 if len(self.entries) == 3 else 1
        is_solid = self.meshes is not None and self.meshes.dimension == 3 and not self.is_bare
        return 4 if self.kind == "volume" or is_solid else 1

    @functools.cached_property
    def has_floats(self) -> bool:
        """In any of a few frames. A sum may start as the integer 0."""
        dtypes = [self.type]
        with contextlib.suppress(SimlogError):  # That frame says so when it is shown.
            dtypes += [self.survey.form(self.leaves[0], one).dtype.name for one in self.probes[1:]]
        return any("float" in name or "complex" in name for name in dtypes)

    @functools.cached_property
    def has_labels(self) -> bool:
        return self.kind != "text" and _picture.holds_labels(self.survey, self.name)

    def _arrows(self) -> str:
        """The vector whose arrows lie over it at first: itself, or the one that it is part of."""
        owners = (name for name, one in self.survey.vectors.items() if self.name in one.leaves)
        if self.kind not in ("plane", "volume", "mesh"):
            return ""
        return self.name if self.is_vector else next(owners, "")

    def _path(self) -> tuple[str, ...]:
        """That of a whole has the folders of its first leaf which its name has too."""
        path = self.survey.leaves[self.leaves[0]].path
        prefixes = itertools.accumulate(f"{key}." for key in path[:-1])
        inside = [prefix for prefix in prefixes if self.name.startswith(prefix)]
        return *path[: len(inside)], self.name.removeprefix(inside[-1] if inside else "")

    def _merit(self) -> float:
        if self.leaf is None or self.kind == "text":
            return 0
        return _picture.merit(self.survey, self.leaf, self.kind)

    def described(self) -> Answer:
        rows = 0
        if self.leaf and self.kind in ("line", "plane", "volume", "particles"):
            rows = self.shape[self.leaf.rows.index if self.leaf.rows else 0]
        return {
            "name": self.name,
            "path": self._path(),
            "panel": self.kind,
            "type": self.type,
            "shape": self.shape,
            "units": (self.leaf and self.leaf.units) or "",
            "static": self.is_static,
            "parts": self.parts,
            "vector": self.is_vector,
            "arrows": self._arrows(),
            "space": self.space,
            "rows": rows,
            "views": self.views,
            "merit": self._merit(),
            "dims": self.leaf.dims if self.leaf and len(self.leaves) == 1 else (),
            "guessed": bool(self.leaf and self.leaf.guessed),
        }


def _is_short_list(leaf: Description) -> bool:
    """A few values that nothing places in space say more as curves over time."""
    is_named = not leaf.guessed and any(axis.name in ("x", "y", "z") for axis in leaf.space)
    is_placed = leaf.mesh or leaf.box or any(axis.positions is not None for axis in leaf.space)
    is_cloud = _picture.holds_positions(leaf) and names_positions(leaf.name)
    return leaf.size == 1 or (0 < leaf.size <= _SHORT and not (is_named or is_placed or is_cloud))
