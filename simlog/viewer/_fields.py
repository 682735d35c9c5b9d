"""One leaf in one frame of a run, or its difference from the first run's."""

import functools
from collections.abc import Hashable, Mapping

from simlog._model import STATIC
from simlog._picture import Cells, DifferenceCells, Field, LinedUpCells, StoredCells, entry_labels
from simlog.errors import InputError, MissingDataError
from simlog.viewer._panels import Panel
from simlog.viewer._recording import Recording


class RunField(Field):
    """`frame` is the one that a static leaf shares with its mesh. A difference has a `base`."""

    def __init__(
        self,
        recording: Recording,
        panel: Panel,
        cells: Cells,
        frame: int,
        part: str,
        space_units: Mapping[str, str],
        base: "RunField | None" = None,
    ) -> None:
        self.recording, self.frame, self.base = recording, frame, base
        self.space_units = space_units
        self.panel, self.has_labels = panel, panel.has_labels and not base
        parts, entries = self.panel.parts, self.panel.entries
        self.part = part if part in parts else next(iter(parts), "magnitude")
        super().__init__(cells, {"": entries.index(self.part)} if self.part in entries else {})

    @property
    def versions(self) -> tuple[Hashable, ...]:
        """They differ once its values do."""
        return self.recording.version(self.frame), *(self.base.versions if self.base else ())

    def index_text(self, at: Mapping[str, int]) -> str:
        """As NumPy takes it."""
        dims = self.leaf.dims[:-1] if len(self.panel.leaves) > 1 else self.leaf.dims
        return ", ".join(str(at.get(name, ":")) for name in dims)


def run_field(
    recording: Recording,
    name: str,
    frame: int,
    part: str = "",
    units: str | None = None,
    space_units: Mapping[str, str] = {},
) -> RunField:
    """Values are converted to `units`, and positions to `space_units`."""
    panel = recording.panel(name)
    if panel.leaf is None or panel.kind in ("number", "text"):
        raise InputError(f"{name!r} of {recording.name} cannot be drawn. {panel.why}")
    own = STATIC if panel.is_static and not (panel.meshes and recording.has(frame)) else frame
    guard = functools.partial(recording.reading, own)
    with guard():
        if not recording.source.view(own).leaves.keys() >= set(panel.leaves):
            raise MissingDataError(f"Frame {frame} has no leaf {name!r}.")
    cells = StoredCells(
        recording.survey, name, own, units=units, space_units=space_units, guard=guard
    )
    if (
        cells.leaf.dims != panel.leaf.dims
        or (not panel.is_bare and entry_labels(cells.leaf) != entry_labels(panel.leaf))
        or cells.is_complex != panel.is_complex
    ):
        raise InputError(
            f"{name!r} has the shape {cells.leaf.shape} at frame {frame}, and {panel.shape} or "
            "another type in others."
        )
    return RunField(recording, panel, cells, frame, part, space_units)


def difference(field: RunField, base: RunField) -> RunField:
    """One run's field less another's. It lies on the cells of that other."""
    lined_up = LinedUpCells(field.cells, base.cells, (base.recording.name, field.recording.name))
    if lined_up.is_complex != base.cells.is_complex:
        raise InputError("Real and complex values have no difference.")
    cells = DifferenceCells(lined_up, base.cells)
    return RunField(
        field.recording, base.panel, cells, field.frame, field.part, base.space_units, base
    )
