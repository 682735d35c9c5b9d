"""`annotate`: checking an annotation against the stored frames, and storing it."""

from collections import ChainMap
from typing import Any

import numpy as np

from simlog._model import (
    NUMERIC,
    Loss,
    Relative,
    Source,
    Survey,
    Tolerance,
    interpret,
    limit_for,
    tolerance_of,
)
from simlog._store import Store
from simlog.errors import InputError, warn


def annotate(store: Store, name: str, values: dict[str, Any], *, is_writing: bool) -> None:
    """Store `values`, which `checked_annotation` has given.

    They may show that a tolerance has harmed earlier frames. That is an error for a job that is
    writing, since it can make those frames again, and a warning for anyone else.
    """
    require_fit(store, name, values)
    known = store.declared().get(name, {})
    news = {key: one for key, one in values.items() if known.get(key) != one}
    survey, tolerance = _survey_with(store, name, values), tolerance_of(store.manifest)
    loss = None if tolerance is None else _earlier_loss(survey, name, news, tolerance)
    if loss and is_writing:
        raise InputError(
            f"It is too late to annotate {name!r}: {loss}. Nothing was changed. Call annotate "
            "right after opening the scene, and make those frames again."
        )
    store.annotate(name, values)
    if loss:
        warn(f"Later writes go by the annotation of {name!r}, but {loss}.")


def _survey_with(source: Source, name: str, values: dict[str, Any]) -> Survey:
    """The run as it would be with this annotation."""
    declared: dict[str, Any] = source.declared()
    return Survey(source, ChainMap({name: declared.get(name, {}) | values}, declared))


def _earlier_loss(
    survey: Survey, name: str, values: dict[str, Any], tolerance: Tolerance
) -> str | None:
    """What the tolerance has taken from the stored frames, and `values` would have spared."""
    place = survey.source.path
    positions = [*values.get("coordinates", {}).values()]
    positions += [values["mesh"]["points"]] if "mesh" in values else []
    for other in positions:
        is_meant = isinstance(tolerance, dict) and other in tolerance
        if not is_meant and _lossy_frame(survey, other) is not None:
            return f"{place} has stored the positions in {other!r} with its tolerance"
    if not values.keys() & {"valid", "fill_value"} or (frame := _lossy_frame(survey, name)) is None:
        return None
    stored, missing = survey.last_written(name, frame), survey.annotation(name).missing
    numbers, limit = stored[np.isfinite(stored)].astype(float), limit_for(tolerance, name)
    bound = Loss.of(limit, (numbers.min(), numbers.max())).bound if numbers.size else 0.0
    if any((abs(numbers - fill) <= bound + 1e-6 * abs(fill)).any() for fill in missing.fill_values):
        return f"{place} has stored its fill values with a tolerance, as if they were data"
    if isinstance(limit, Relative) and all(survey.has_leaf(mask.leaf) for mask in missing.masks):
        valid = np.ma.masked_invalid(survey.read(name, frame)).compressed().astype(float)
        if valid.size and np.ptp(numbers) > np.ptp(valid) + 2 * bound:
            return f"{place} has counted its missing cells in the range of a Relative tolerance"
    return None


def _lossy_frame(survey: Survey, name: str) -> int | None:
    """The leaf's last frame, if it is lossy there."""
    if not survey.has_leaf(name) or not len(frames := survey.frames_of(name)):
        return None
    is_lossy = survey.source.describe(frames[-1:], [name], sizes=True)[0][0].is_lossy
    return int(frames[-1]) if is_lossy else None


def require_fit(source: Source, name: str, values: dict[str, Any]) -> None:
    """Raise if the annotation does not fit the stored leaf. A later leaf is checked when used."""
    survey = _survey_with(source, name, values)
    leaf = name if survey.has_leaf(name) else survey.said.main_leaf(name)
    # Text, files from elsewhere and those in PhiFlow 1's convention do not show their axes here.
    nodes = survey.nodes_of(leaf) if leaf and source.format != "phiflow1" else []
    counts = {node.ndim for node in nodes if node.dtype is not None and node.kind in NUMERIC}
    if leaf is None or not counts:
        return
    if "dims" in values and len(values["dims"]) not in counts:
        raise InputError(f"The leaf {name!r} has {min(counts)} axes, but dims is {values['dims']}.")
    said = survey.annotation(leaf)
    if not (said.components or said.needs) or len(counts) > 1:
        return
    if not all(survey.has_leaf(other) for other in said.coordinates.values()):
        return
    frame = survey.typical_frame(leaf)
    if said.coordinates or said.mesh:
        described = survey.describe_axes(leaf, frame)
    else:  # Asking the run would look at every other leaf, for positions.
        described = interpret(leaf, survey.form(leaf, frame).shape, said)
    if said.mesh and survey.has_leaf(said.mesh.points) and survey.has_leaf(said.mesh.cells):
        points, cells = map(survey.typical_form, (said.mesh.points, said.mesh.cells))
        if points.is_numeric and cells.is_numeric:
            survey.mesh_axes(said.mesh, points.shape, cells.shape)
    for mask in said.missing.masks:
        if survey.has_leaf(mask.leaf):
            survey.mask_axes(described, mask.leaf, frame)
