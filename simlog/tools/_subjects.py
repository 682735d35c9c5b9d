"""What `render` draws of a leaf: its frames, its options, and each frame's views."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog import _picture
from simlog._frames import blocks
from simlog._model import STATIC, Description, Interval, Kind, Survey, type_name
from simlog._picture import Cells, Field, FieldView, MeshField, MeshSeries, PictureKind, Ruler
from simlog.errors import InputError
from simlog.tools._options import refusal

Role = Literal["", "prediction", "truth", "error"]

_EYES = {"surface": _picture.oblique(-55, 24), "from behind": _picture.oblique(125, -24)}


class Origin(NamedTuple):
    """A run that values come from."""

    survey: Survey
    pairs: Mapping[int, int] | None = None  # its frame for each of the picture's, if they differ
    pairs_by_leaf: Mapping[str, Mapping[int, int]] = {}  # the same, among each leaf's own frames

    def own_frame(self, frame: int) -> int:
        return frame if self.pairs is None or frame == STATIC else self.pairs[frame]

    def reading(self, name: str, frames: Sequence[int]) -> Iterator[None]:
        """Reads a leaf in blocks. At each step, the survey holds its next frame."""
        own = list(map(self.own_frame, frames))
        for block in blocks(self.survey.source, own, self.survey.describe(name).leaves):
            for row, frame in enumerate(block.frames.tolist()):
                for leaf in block.forms:
                    self.survey.hold(leaf, frame, block.stored(leaf, row))
                yield

    def frames_with(self, names: Sequence[str]) -> list[int]:
        """The picture's frames that have all these leaves, or [STATIC] if those are static."""
        if not (moving := [name for name in names if name not in self.survey.static.leaves]):
            return [STATIC]
        own = self.survey.frames_with(moving).tolist()
        if self.pairs is None:
            return own
        having = set(own)
        return [frame for frame, its in self.pairs.items() if its in having]


class NumberView(FieldView):
    def __init__(self, value: NDArray[Any]) -> None:
        self.x, self._value = Ruler("", (0.0, 1.0)), value.reshape(1)

    def values(self) -> NDArray[Any]:
        return self._value


@dataclass(eq=False)
class Subject:
    """One row of a picture: a leaf or channel, perhaps as prediction, truth or error."""

    name: str
    leaf: Description  # where it is largest
    kind: PictureKind
    frames: list[int]  # those that have it, or [STATIC]
    origin: Origin
    truth: Origin | None
    follows_truth: bool  # whether the prediction is lined up with the truth, or the reverse
    cuts: dict[str, int]  # an index for some of its axes
    domain: Mapping[str, Interval]  # of the grids beside particles
    channel: str | None = None  # the one that is drawn, of named ones
    role: Role = ""
    limits: Interval | None = None
    colormap: str | None = None
    color_by: str | None = None
    log: bool = False
    # The rest is filled in as frames are read. The roles of a comparison share `slices`.
    slices: dict[int, Any] = field(default_factory=dict)  # by frame, in the order of asking
    shown: list[int] = field(default_factory=list)  # the frames in the picture
    hides: bool = False  # whether a cut that the user chose misses a value that is not finite

    @property
    def title(self) -> str:
        name = self.name if self.channel is None else f"{self.name}.{self.channel}"
        return f"{name}: {self.role}" if self.role else name

    @property
    def is_bare(self) -> bool:
        return _picture.is_bare(self.leaf)

    @functools.cached_property
    def stored_leaves(self) -> tuple[str, ...]:
        return self.origin.survey.describe(self.name).leaves

    @property
    def channels(self) -> list[str]:
        """The names of those that are drawn apart. A cut through their axis chooses one."""
        for part in () if self.is_bare or self.leaf.size == 1 else self.leaf.components:
            if part.channels:
                index = self.cuts.get(self.leaf.dims[part.axis])
                inside = index is not None and -len(part.channels) <= index < len(part.channels)
                return [part.channels[index or 0]] if inside else list(part.channels)
        return []

    def views(self, frames: Sequence[int]) -> Iterator[list[FieldView]]:
        """The views of each frame in turn. An empty frame has none."""
        origins = [origin for origin in (self.origin, self.truth) if origin]
        for frame, *_ in zip(
            frames, *(one.reading(self.name, frames) for one in origins), strict=True
        ):
            yield self._read_views(frame)

    def _read_views(self, frame: int) -> list[FieldView]:
        form = self.origin.survey.form(self.stored_leaves[0], frame)
        if form.kind is Kind.NONE or not form.size:
            return []
        cells = self._cells(frame, self.role)
        cuts = self._cuts_of(cells.leaf, frame)
        field = Field(cells, cuts)
        field.hold()
        fixed = {name: index for name, index in cuts.items() if name in field.sizes}
        if self.kind == "particles":
            return self._particles(field, frame)
        views = self._views_of(field, fixed, frame)
        notes = ["magnitude"] if field.is_magnitude and not self.is_bare else []
        for part in cells.leaf.components:
            name = cells.leaf.dims[part.axis]
            if name in cuts and not part.channels:
                label = part.labels[cuts[name]] if part.directions and not part.guessed else ""
                notes.append(f"{label} component" if label else f"{name} index {cuts[name]}")
        if self.cuts and self.channel is None and not self.hides:
            is_sound = not any(_picture.faults(view.values()).any() for view in views)
            self.hides = is_sound and field.has_faults()
        return _noted(views, *notes)

    def _cells(self, frame: int, role: Role) -> Cells:
        ours: Cells = _picture.StoredCells(self.origin.survey, self.name, frame)
        if self.truth is None:
            return ours
        true: Cells = _picture.StoredCells(
            self.truth.survey, self.name, self.truth.own_frame(frame)
        )
        paths = self.origin.survey.source.path, self.truth.survey.source.path
        if self.follows_truth:
            ours = _picture.LinedUpCells(ours, true, paths[::-1])
        else:
            true = _picture.LinedUpCells(true, ours, paths)
        if role == "error":
            return _picture.DifferenceCells(ours, true)
        return true if role == "truth" else ours

    def _cuts_of(self, leaf: Description, frame: int) -> dict[str, int]:
        """An index by axis: for the user's slices, and for the axis that has the channel."""
        cuts = {}
        for part in leaf.components:
            if self.channel in part.channels:
                cuts[leaf.dims[part.axis]] = part.channels.index(self.channel)
        for name, index in self.cuts.items():
            size = leaf.axis(name).length
            if not -size <= index < size:
                raise refusal(
                    "",
                    f"slice={ {name: index} }",
                    f" is outside {self.name!r}, whose {name} has the length {size} at frame "
                    f"{frame}.",
                    f"--slice {name}={index}",
                )
            cuts[name] = index % size
        return cuts

    def _sliced(self, frame: int, choose: Callable[[Any], Any]) -> Any:
        """The places of a frame's slices, chosen once, from those of the frame before."""
        if frame not in self.slices:
            self.slices[frame] = choose(next(reversed(self.slices.values()), None))
        return self.slices[frame]

    def _views_of(self, field: Field, fixed: dict[str, int], frame: int) -> list[FieldView]:
        if self.kind == "number":
            if any(size > 1 for size in field.sizes.values()):
                raise InputError(f"{self.name!r} is one number at first, but not at frame {frame}.")
            return [NumberView(field.values({}, []))]
        if self.leaf.mesh:
            return self._on_mesh(field, {} if self.is_bare else _picture.focus(field, fixed), frame)
        at = self._sliced(frame, functools.partial(_picture.focus, field, fixed))
        return _picture.grid_views(field, at, fixed)

    @functools.cached_property
    def _meshes(self) -> tuple[Origin, MeshSeries]:
        assert self.leaf.mesh is not None
        origins = [self.truth, self.origin] if self.role == "truth" else [self.origin, self.truth]
        origin = _holder(self.leaf, origins)
        frames = list(map(origin.own_frame, self.shown))
        return origin, MeshSeries(origin.survey, self.leaf.mesh, frames)

    def _on_mesh(self, field: Field, at: Mapping[str, int], frame: int) -> list[FieldView]:
        origin, series = self._meshes
        on = MeshField(series, field, origin.own_frame(frame), at)
        if self.kind == "line":
            return [on.curve()]
        if series.plane:
            return [on.flat(*series.plane)]
        if series.dimension == 1:
            return [on.aslant(_EYES["surface"])]
        if series.dimension == 2 or self.is_bare:
            return [on.aslant(eye, name) for name, eye in _EYES.items()]
        x, y, z = self._sliced(frame, on.focus)
        outside = on.aslant(_EYES["surface"], "surface")
        return [outside, on.flat(0, 1, z), on.flat(0, 2, y), on.flat(1, 2, x)]

    def _particles(self, field: Field, frame: int) -> list[FieldView]:
        if not _picture.holds_positions(field.leaf):
            raise refusal(
                f"{self.name!r} holds positions at first, but has the shape {field.leaf.shape} at "
                f"frame {frame}. Choose frames with ",
                "frames=",
                ".",
            )
        placed = Field(self._cells(frame, "truth")) if self.role == "error" else field
        points, there = _picture.positions_of(placed)
        colours, note = np.arange(float(len(points))), "colour: particle number"
        if self.role == "error":
            colours, note = field.values({}, list(field.sizes)), "colour: distance"
        elif self.color_by is not None:
            origin = self.truth if self.truth and self.role == "truth" else self.origin
            own = origin.own_frame(frame)
            colours = _picture.colours_of(origin.survey, self.color_by, own, len(points))
            note = f"colour: {self.color_by}"
        points, sound = points[there], _picture.placeable(points[there])
        points[~sound] = np.nan
        rulers = _picture.particle_rulers(placed, _picture.crowd(points[sound]), self.domain)
        return _noted(_picture.particle_views(rulers, points, colours[there]), note)


def _noted(views: Sequence[FieldView], *notes: str) -> list[FieldView]:
    for view in views:
        view.notes = (*notes, *view.notes)
    return list(views)


def subject_of(
    name: str,
    origin: Origin,
    truth: Origin | None,
    cuts: Mapping[str, int],
) -> Subject:
    """Raises InputError if the leaf makes no picture. `cuts` are in lower case."""
    ours = origin.survey.describe(name)
    if not (form := origin.survey.typical_form(ours.leaves[0])).holds_numbers:
        kind = type_name(form.kind, form.dtype)
        raise InputError(f"Cannot draw {name!r}: it holds {kind}, not numbers.")
    frames, follows_truth = origin.frames_with(ours.leaves), False
    if truth is not None:
        theirs = truth.survey.describe(name)
        truth = truth._replace(pairs=truth.pairs_by_leaf.get(theirs.leaves[0], truth.pairs))
        follows_truth = _detail(theirs) >= _detail(ours)
        if (true := truth.frames_with(theirs.leaves)) != [STATIC]:
            frames = true if frames == [STATIC] else sorted({*frames} & {*true})
        if not frames:
            raise InputError(f"The two runs have {name!r} in no frames that belong together.")
    model = truth if truth and follows_truth else origin
    leaf = _picture.largest(model.survey, name, list(map(model.own_frame, frames)))
    if truth is not None and leaf.units is None:
        leaf = dataclasses.replace(leaf, units=ours.units or theirs.units)
    if leaf.kind == "other" and leaf.guessed and leaf.space:
        raise refusal(
            f"Cannot tell the axes of {name!r} from its shape {leaf.shape}. Name them, as in ",
            "dims=('batch', 'y', 'x', 'vector')",
            ".",
            "--dims batch,y,x,vector",
        )
    cuttable = [] if _picture.holds_positions(leaf) or _picture.is_bare(leaf) else leaf.axes
    names = [axis.name for axis in cuttable if not (leaf.mesh and axis.role == "row")]
    own_cuts = {dim: cuts[dim.lower()] for dim in names if dim.lower() in cuts}
    holder = _holder(leaf, [origin, truth])
    picture = _picture.picture_kind(leaf, holder.survey, own_cuts)
    if picture == "number" and leaf.size == 1 and frames == [STATIC]:
        raise InputError(f"There is nothing to draw in {name!r}: it is one number.")
    if leaf.mesh and frames == [STATIC]:  # Static values move with their mesh.
        frames = holder.frames_with([leaf.mesh.points, leaf.mesh.cells]) or frames
    beside = (origin, truth) if picture == "particles" else ()
    domains = (_picture.domain_of(one.survey, leaf.units) for one in beside if one)
    domain = {key: ends for one in domains for key, ends in one.items()}
    return Subject(name, leaf, picture, frames, origin, truth, follows_truth, own_cuts, domain)


def _detail(leaf: Description) -> tuple[bool, ...]:
    """How much is said of a leaf. A prediction is seldom annotated."""
    is_placed = leaf.curvilinear or any(axis.positions is not None for axis in leaf.space)
    is_labelled = any(not part.guessed for part in leaf.components)
    return bool(leaf.mesh), not leaf.guessed, bool(is_placed), is_labelled, bool(leaf.missing)


def _holder(leaf: Description, origins: Sequence[Origin | None]) -> Origin:
    """The first run that has the leaf's mesh, or else the first."""
    names = (leaf.mesh.points, leaf.mesh.cells) if leaf.mesh else ()
    runs = [origin for origin in origins if origin is not None]
    return next((run for run in runs if all(map(run.survey.has_leaf, names))), runs[0])
