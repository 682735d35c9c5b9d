"""What a panel shows side by side: each run's field, and its difference from the first run's."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from simlog.errors import InputError, SimlogError
from simlog.viewer import _grids, _meshes, _particles
from simlog.viewer._comparing import Company
from simlog.viewer._fields import Field
from simlog.viewer._recording import Recording

Made = TypeVar("Made")


class Column(NamedTuple):
    run: int
    is_difference: bool
    field: Field | str  # or why there is none


def kind_of(field: Field) -> ModuleType:
    """Each has `cuts`, `sliders`, `tiles`, `pick` and `place`."""
    if field.leaf.subject.mesh:
        return _meshes
    return _particles if field.leaf.panel == "particles" else _grids


def tried(make: Callable[..., Made], *arguments: Any) -> Made | str:
    """One run's failure is shown in its place, beside the others."""
    try:
        return make(*arguments)
    except SimlogError as error:
        return str(error)


def same_place(field: Field, other: Field, at: Mapping[str, int]) -> dict[str, int]:
    """`at` counts in `other`. Grids are matched by their coordinates, and all else by index."""
    return field.same_place(other, at) if kind_of(field) is _grids else dict(at)


def columns_of(company: Company) -> tuple[list[Column], Field]:
    """And the first field that there is, whose indices the question's `at` counts in."""
    question = company.question
    is_timeless = question.mode == "spacetime"

    def field_of(run: Recording) -> Field:
        return company.field(run, run.leaf(question.leaf).last_sound if is_timeless else None)

    def difference_of(field: Field) -> Field:
        if is_timeless:  # Any frame that both have stands for all.
            run, base = field.recording, company.runs[0]
            pairs = company.partners(run, base) if company.by_time else None
            shared = pairs or np.intersect1d(run.frames, base.frames)
            field = company.field(run, int(next(iter(shared), field.frame)))
        return company.difference(field, first)

    fields = [tried(field_of, run) for run in company.runs]
    first = next((one for one in fields if isinstance(one, Field)), None)
    if first is None:
        raise InputError(fields[0])
    for n, one in enumerate(fields):
        if isinstance(one, Field) and _form(one) != _form(first):
            fields[n] = f"In {one.recording.name} it has the shape {one.shape}."
    columns = [Column(n, False, one) for n, one in enumerate(fields)]
    for n, one in enumerate(fields[1:] if question.difference else (), 1):
        columns.append(Column(n, True, one if isinstance(one, str) else tried(difference_of, one)))
    return columns, first


def _form(field: Field) -> object:
    return field.leaf.panel, kind_of(field), field.leaf.views
