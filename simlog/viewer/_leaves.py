"""Which panel suits a leaf, and what the page has to know of it."""

import contextlib
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from simlog._model import (
    CELL_TYPES,
    STATIC,
    Axes,
    Kind,
    bounds_by_dim,
    guessed_names,
    is_numeric,
    names_positions,
    spatial_axes,
    spread,
)
from simlog._picture import drawn_names
from simlog.errors import SimlogError
from simlog.tools import Origin, Subject, bare_meshes, classify, domain_of
from simlog.viewer._question import Answer

Panel = Literal["number", "line", "plane", "volume", "particles", "mesh", "text"]

_SHORT = 12  # A vector of up to this many entries is drawn as so many curves over time.
_MOST_ENTRIES = 256
_COUNTERS = {"step", "steps", "time", "t", "frame", "iteration", "n", "dt", "dx", "seed"}


class Probes(Origin):
    """A run that is judged by a few frames, since a list of all would grow with it."""

    def own_frame(self, frame: int) -> int:
        return frame

    def frames_with(self, names: Sequence[str]) -> list[int]:
        if all(self.survey.leaves[name].static for name in names):
            return [STATIC]
        view = self.survey.source.view
        return [one for one in self.pairs or () if view(one).leaves.keys() >= {*names}]

    def is_steady(self, name: str) -> bool:
        frames = spread(self.frames_with([name]), 3)
        with contextlib.suppress(SimlogError):  # Its panel says why.
            return len({self.read(name, one).tobytes() for one in frames}) == 1 < len(frames)
        return False


@dataclass(eq=False)
class Leaf:
    subject: Subject
    panel: Panel
    shape: tuple[int, ...]  # the largest that was seen
    type: str
    why: str = ""  # numbers are shown as text
    is_steady: bool = False  # whether a small leaf is the same in a few frames far apart

    @property
    def name(self) -> str:
        return self.subject.name

    @property
    def is_static(self) -> bool:
        return self.subject.origin.survey.leaves[self.name].static

    @property
    def last_sound(self) -> int:
        """A frame that stands for all, where only the leaf's form matters."""
        return (self.subject.frames or [0])[-1]

    @property
    def is_complex(self) -> bool:
        return "complex" in self.type

    @functools.cached_property
    def axes(self) -> Axes:
        return self.subject.axes(self.shape)

    @functools.cached_property
    def space(self) -> list[str]:
        """The axes of a grid that are drawn, the one that runs across first."""
        space = spatial_axes(drawn_names(self.axes))
        long = [name for name in space if self.axes.shape[self.axes.names.index(name)] > 1]
        return long or space[:1]

    @functools.cached_property
    def entries(self) -> list[str]:
        """A label for each of the values at one place."""
        if self.panel == "text" or self.subject.is_bare:
            return [""]
        if self.panel == "number":
            labels = [[str(n) for n in range(size)] for size in self.shape if size > 1]
            named = self.subject.about.get("components", ())
            labels = [list(named) if len(named) == len(one) else one for one in labels]
        else:
            parts = [one for one in self.axes.components if self.axes.shape[one.axis] > 1]
            labels = [
                list(one.labels or map(str, range(self.axes.shape[one.axis]))) for one in parts
            ]
        labels += [["real", "imaginary"]] * self.is_complex
        return [",".join(one) for one in itertools.product(*labels)]

    @functools.cached_property
    def directions(self) -> list[str]:
        """Along which axis each entry points, if the leaf is a vector."""
        if self.panel in ("number", "text") or self.subject.is_bare or self.is_complex:
            return []
        parts = [one for one in self.axes.components if self.axes.shape[one.axis] > 1]
        if len(parts) != 1:
            return []
        is_said = not self.axes.guessed or "components" in self.subject.about
        if not is_said and self.axes.space and len(parts[0].directions) != len(self.axes.space):
            return []  # It may be a picture's red, green and blue.
        return [one.lower() for one in parts[0].directions]

    @property
    def parts(self) -> list[str]:
        """What can be chosen to colour a picture, the default first."""
        if len(self.entries) == 1 or self.panel in ("number", "particles"):
            return []
        if any(one.channels for one in self.axes.components):
            return [*self.entries, "magnitude"]
        return ["magnitude", *self.entries]

    @property
    def views(self) -> int:
        mesh = self.subject.mesh
        if self.panel == "mesh" and mesh and not self.subject.is_bare:
            return 4 if CELL_TYPES[mesh.cell_type].dimension == 3 else 1
        if self.panel == "particles":
            return 3 if len(self.entries) == 3 else 1
        return 4 if self.panel == "volume" else 1

    def _merit(self) -> float:
        """How good a first picture it makes."""
        if self.panel == "text" or (self.panel == "number" and self.is_static):
            return 0
        if self.panel == "number":
            is_counter = self.name.split(".")[-1] in _COUNTERS
            return 0.5 if is_counter or self.is_steady else 1 + ("float" in self.type)
        if self.subject.about.get("xarray", {}).get("is") == "coordinate":
            return 0.5
        if self.is_static or self.subject.is_bare:
            return 2.5
        if self.panel == "particles":
            return 3.5 + names_positions(self.name)
        return 3 if self.panel == "line" else 5 + (not self.directions) - (self.type == "bool")

    def described(self) -> Answer:
        is_drawn = self.panel not in ("number", "text") and not self.subject.is_bare
        rows = self.axes.rows if is_drawn else None
        is_grid = self.panel in ("line", "plane", "volume") and not self.subject.mesh
        return {
            "name": self.name,
            "path": self.subject.origin.survey.leaves[self.name].path,
            "panel": self.panel,
            "type": self.type,
            "shape": self.shape,
            "units": self.subject.units,
            "static": self.is_static,
            "parts": self.parts,
            "vector": bool(self.directions) and self.panel != "particles",
            "space": self.space if is_grid else [],
            "rows": self.shape[rows or 0] if is_drawn and self.panel != "mesh" else 0,
            "views": self.views,
            "merit": self._merit(),
        }


def leaf_of(origin: Probes, name: str, annotations: Mapping[str, dict[str, Any]]) -> Leaf:
    survey, own = origin.survey, origin.survey.leaves[name]
    subject = Subject(origin, name, {}, {}, domain_of(annotations), {})
    forms = [one for one in own.forms if one.is_numeric and is_numeric(one.dtype)]
    shape = max((one.shape for one in forms), key=math.prod, default=())
    kind = str(forms[0].dtype.name) if forms else next(iter(own.types), "")
    if not forms:
        is_number = any(one.kind is Kind.BIG_INT for one in own.forms)
        return Leaf(subject, "number" if is_number else "text", shape, kind)
    try:
        about = subject.about = bare_meshes(annotations).get(name, {}) | survey.about(name)
        subject.coordinates = survey.coordinates(about.get("dims", ()))
        return _classified(Leaf(subject, "text", shape, kind), origin)
    except SimlogError as error:
        return Leaf(subject, "text", shape, kind, str(error))


def _classified(leaf: Leaf, origin: Probes) -> Leaf:
    subject, shape = leaf.subject, leaf.shape
    about, size = subject.about, math.prod(shape)
    long = [length for length in shape if length != 1]
    is_placed = about.get("mesh") or bounds_by_dim(about) or {*about.get("dims", ())} & {*"xyz"}
    is_short = (
        size <= _SHORT and not is_placed and (len(long) < 2 or not names_positions(leaf.name))
    )
    is_channels = len(long) == 1 and len(about.get("components", ())) == size <= _MOST_ENTRIES
    if size == 1 or (size and is_short) or is_channels:
        leaf.panel = "text" if leaf.is_static else "number"
        leaf.is_steady = origin.is_steady(leaf.name)
        return leaf
    if not about.keys() & {"dims", "mesh", "components"} and not guessed_names(tuple(long)):
        # Sliders choose along the axes that come before those of a grid.
        names = next(filter(None, (guessed_names(shape[n:]) for n in range(len(shape)))), [])
        about["dims"] = [f"axis {n}" for n in range(len(shape) - len(names))] + names
    classify(subject)
    subject.shown = spread(subject.frames, 3)
    if subject.form == "particles":
        leaf.panel = "particles"
    elif subject.mesh:
        leaf.panel = "line" if subject.form == "curve" else "mesh"
    else:
        panels: list[Panel] = ["line", "plane", "volume"]
        leaf.panel = panels[len(leaf.space) - 1]
    if len(leaf.entries) > _MOST_ENTRIES:
        return Leaf(subject, "text", shape, leaf.type, "It has too many components to draw.")
    return leaf
