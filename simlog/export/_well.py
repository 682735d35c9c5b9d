"""Converting to The Well: an HDF5 file for each scene, and the statistics of the training split."""

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._storage import Disk
from simlog.data import Dataset, Moments, merge
from simlog.errors import InputError, import_extra
from simlog.export._boundaries import sides
from simlog.export._columns import Columns, cast
from simlog.export._geometry import Field, Grid, locate
from simlog.export._target import Advance, Plan, Target

SPLITS = ("train", "valid", "test")

_BAD_NAME = re.compile(r"\.?|.*[/\0\ud800-\udfff].*", re.DOTALL)
_RESERVED = ("dataset_name", "grid_type", "n_spatial_dims", "n_trajectories")
_RESERVED_TOO = ("simulation_parameters", "properties")
_GZIP = {"fast": 1, "small": 6}
_MAX_CHANNELS = 64
# By field, the moments of its values and of its changes from frame to frame.
_Tallies = dict[str, list[Moments | None]]


class _Output(NamedTuple):
    """One HDF5 dataset: a leaf, or one component of it."""

    name: str
    group: str
    source: Field
    component: tuple[int, ...] | None
    components: tuple[int, ...]


@dataclass
class _Layout:
    survey: Columns
    grid: Grid
    outputs: list[_Output] = field(default_factory=list)
    parameters: dict[str, float] = field(default_factory=dict)

    def signature(self) -> dict[str, Any]:
        """What `WellDataset` needs to be the same in all files."""
        grid = dict(zip(self.grid.dims, self.grid.lengths, strict=True))
        kinds = {one.name: (one.group, one.source.column.static) for one in self.outputs}
        return {"the grid": grid} | {repr(name): kind for name, kind in kinds.items()}


class WellTarget(Target):
    title = "The Well"

    def examine(self, plan: Plan) -> None:
        import_extra("h5py", "hdf5")
        found = self._survey(plan)
        geometry = locate(found, self.options.positions)
        obstacles = plan.obstacles = geometry.obstacles
        for cloud in geometry.clouds:
            for one in (cloud.positions, *cloud.fields):
                obstacles[one.column.name] = (
                    "it looks like particles; if it is a grid, annotate its dims as x, y, z"
                )
        plan.notes += [guess for guess in geometry.guesses if "staggered" in guess]
        placed = [(one, grid.dims) for grid in geometry.grids for one in grid.fields]
        for one, dims in (*placed, *((one, ()) for one in geometry.values)):
            if reason := _obstacle(one, dims):
                obstacles[one.column.name] = reason
        for grid in geometry.grids:
            grid.fields = [one for one in grid.fields if one.column.name not in obstacles]
        grids = sorted(geometry.grids, key=_weight, reverse=True)
        if not grids or not _weight(grids[0])[0] or len(found.frames) < 2:
            reasons = "".join(f" {name!r}: {reason}." for name, reason in obstacles.items())
            raise InputError(
                f"The Well needs a field on a grid in two or more frames, and {found.scene.path} "
                f"has none.{reasons}"
            )
        layout = plan.details = _Layout(found, grids[0])
        main = f"{layout.grid.fields[0].column.name!r}, {layout.grid.lengths}"
        for grid in grids[1:]:
            for name in (*(one.column.name for one in grid.fields), *grid.axes):
                if name not in layout.grid.axes:
                    obstacles[name] = f"its grid {grid.lengths} or its bounds differ from {main}"
        for one in (*layout.grid.fields, *geometry.values):
            outputs = [] if one.column.name in obstacles else _outputs(one)
            taken = {*found.columns, *(out.name for out in layout.outputs)} - {one.column.name}
            if any(out.name in taken for out in outputs):
                obstacles[one.column.name] = "one of its components would take another leaf's name"
            else:
                layout.outputs += outputs
        layout.parameters = _parameters(found.scene.properties, layout)
        if 0 < np.isnan(found.times).sum() < len(found.times):
            plan.notes.append("Frame numbers stand for the times, which some frames lack.")
        elif not np.allclose(steps := np.diff(found.clock()), steps[0], rtol=1e-3, atol=0):
            plan.notes.append("The frames are not evenly spaced in time, as The Well assumes.")
        for one in layout.grid.fields:
            if None in sides(one.column, layout.grid.dims).values():
                plan.notes.append(
                    f"The boundary of {one.column.name!r} is not wall, open or periodic, and is "
                    "kept only as an attribute."
                )

    def arrange(self, plans: Sequence[Plan]) -> None:
        first = plans[0].details.signature()
        for plan in plans:
            other = plan.details.signature()
            if differing := [key for key in first | other if first.get(key) != other.get(key)]:
                raise InputError(
                    f"The Well needs the same grid and fields in all scenes, but "
                    f"{plans[0].source.path} and {plan.source.path} differ in "
                    f"{', '.join(differing)}. Choose among them with fields or exclude, or convert "
                    "the scenes apart."
                )
        # A batch stacks the scalars by position, so all files must list the same, in one order.
        order = {one.name: position for position, one in enumerate(plans[0].details.outputs)}
        common = [
            key
            for key in plans[0].details.parameters
            if all(key in plan.details.parameters for plan in plans)
        ]
        parts = Dataset(plan.source for plan in plans).split(*self.options.split or (1,))
        split_of = {
            scene: name for name, part in zip(SPLITS, parts, strict=False) for scene in part
        }
        for plan in plans:
            layout = plan.details
            layout.outputs.sort(key=lambda one: order[one.name])
            layout.parameters = {key: layout.parameters[key] for key in common}
            plan.folder = f"data/{split_of[plan.source]}"

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> _Tallies:
        layout: _Layout = plan.details
        found = layout.survey
        name = plan.name or os.path.basename(found.scene.path)
        tallies: _Tallies = {}
        before: dict[str, NDArray[Any]] = {}

        def store(output: _Output, where: Any, array: NDArray[Any]) -> None:
            if output.component is not None:
                array = array[(slice(None),) * len(output.source.space) + output.component]
            dataset = datasets[output.name]
            array = cast(array, dataset.dtype, output.source.column.name)
            if output.group == "scalars" and not output.source.column.static:
                series[output.name][where] = array
            else:
                dataset[where] = array
            if output.group != "scalars" and plan.folder == "data/train":
                _tally(tallies, before, output, array)

        # h5py can crash when the disk is full, unless Python does the writing.
        with (
            directory.new_stream(f"{name}.hdf5") as raw,
            import_extra("h5py", "hdf5").File(raw, "w") as file,
        ):
            self._describe(file, layout)
            datasets = {one.name: self._create(file, layout, one) for one in layout.outputs}
            moving = [one for one in layout.outputs if not one.source.column.static]
            scalars = (one.name for one in moving if one.group == "scalars")
            series = {key: np.empty_like(datasets[key]) for key in scalars}
            for one in layout.outputs:
                if one.source.column.static:
                    store(one, 0, one.source.arrange(found.read_static(one.source.column)))
            fields = {one.source.column.name: one.source for one in moving}
            for position in range(len(found.frames)):
                arrays = found.read(position, [one.column for one in fields.values()])
                arrays = {key: one.arrange(arrays[key]) for key, one in fields.items()}
                for one in moving:
                    store(one, (0, position), arrays[one.source.column.name])
                advance(1)
            for key, values in series.items():
                datasets[key][...] = values
        return tallies

    def _describe(self, file: Any, layout: _Layout) -> None:
        found, grid = layout.survey, layout.grid
        file.attrs.update(
            dataset_name=self.options.name,
            grid_type="cartesian",
            n_spatial_dims=len(grid.dims),
            n_trajectories=1,
            simulation_parameters=_strings(list(layout.parameters)),
            properties=json.dumps(found.scene.properties),
        )
        file.attrs.update(layout.parameters)
        dimensions = file.create_group("dimensions")
        dimensions.attrs["spatial_dims"] = _strings(grid.dims)
        _vary(dimensions.create_dataset("time", data=found.clock()), time=True)
        for axis, (dim, cells) in enumerate(zip(grid.dims, _cells(grid), strict=True)):
            _vary(dimensions.create_dataset(dim, data=grid.coordinates(found, axis, cells)))
        for group in ("scalars", "t0_fields", "t1_fields", "t2_fields"):
            names = [one.name for one in layout.outputs if one.group == group]
            names += layout.parameters if group == "scalars" else ()
            file.create_group(group).attrs["field_names"] = _strings(names)
        for key, value in layout.parameters.items():
            _vary(file["scalars"].create_dataset(key, data=value, dtype=np.float32))
        _write_boundaries(file.create_group("boundary_conditions"), layout)

    def _create(self, file: Any, layout: _Layout, output: _Output) -> Any:
        column = output.source.column
        space = _cells(layout.grid) if output.source.space else ()
        frames = () if column.static else (len(layout.survey.frames),)
        storage: dict[str, Any] = {}
        if space and (level := _GZIP.get(self.options.compression or "none")):
            chunks = (1, *[1] * len(frames), *(min(one, 256) for one in space), *output.components)
            storage = {"chunks": chunks, "compression": level, "shuffle": True}
        dataset = file[output.group].create_dataset(
            output.name,
            shape=(1, *frames, *space, *output.components),
            dtype=np.promote_types(column.dtype, np.float32),
            **storage,
        )
        _vary(dataset, sample=True, time=not column.static)
        if space:
            dataset.attrs["dim_varying"] = [True] * len(space)
        if output.group == "t2_fields":
            dataset.attrs.update(symmetric=False, antisymmetric=False)
        if "units" in column.about:
            dataset.attrs["units"] = column.about["units"]
        if "boundary" in column.about:
            dataset.attrs["boundary"] = json.dumps(column.about["boundary"])
        return dataset

    def finish(self, plans: Sequence[Plan], results: Sequence[_Tallies], directory: Disk) -> None:
        totals: _Tallies = {}
        stats: dict[str, dict[str, Any]] = {}
        with np.errstate(all="ignore"):
            for tallies in results:
                for name, pair in tallies.items():
                    totals[name] = list(map(merge, totals.get(name, [None, None]), pair))
            for name, pair in totals.items():
                for suffix, moments in zip(("", "_delta"), pair, strict=True):
                    for key in ("mean", "std", "rms") if moments is not None else ():
                        value = np.asarray(getattr(moments, key)).tolist()
                        stats.setdefault(key + suffix, {})[name] = value
        for name, value in stats.get("rms", {}).items():
            if not np.isfinite(value).all():
                plans[0].notes.append(f"{name!r} has NaN or infinity, and so do its statistics.")
        lines = []
        for key, values in stats.items():
            lines += [f"{key}:\n", *(f"  {_yaml(n)}: {_yaml(one)}\n" for n, one in values.items())]
        directory.write("stats.yaml", ["".join(lines).encode()])


def _obstacle(one: Field, dims: Sequence[str]) -> str | None:
    column = one.column
    if column.dtype.kind == "T":
        return "it is text"
    if column.present is not None:
        return "some frames lack it"
    if column.shapes is not None:
        return "its shape changes"
    if not 0 < math.prod(one.components) <= _MAX_CHANNELS or 0 in column.shape:
        return f"its shape {column.shape} gives it no components, or too many"
    if "time" in dims or any(map(_BAD_NAME.fullmatch, (column.name, *dims))):
        return "its name, or that of one of its dims, cannot name a dataset there"
    return None


def _weight(grid: Grid) -> tuple[bool, int]:
    moving = any(not one.column.static for one in grid.fields)
    return moving, sum(math.prod(one.column.shape) for one in grid.fields)


def _cells(grid: Grid) -> tuple[int, ...]:
    return tuple(length for length in grid.lengths if isinstance(length, int))


def _outputs(one: Field) -> list[_Output]:
    name, shape, count = one.column.name, one.components, len(one.space)
    if shape in ((), (count,), (count, count)):
        return [_Output(name, f"t{len(shape)}_fields" if count else "scalars", one, None, shape)]
    group = "t0_fields" if count else "scalars"
    return [
        _Output("_".join([name, *map(str, index)]), group, one, index, ())
        for index in np.ndindex(shape)
    ]


def _parameters(properties: dict[str, Any], layout: _Layout) -> dict[str, float]:
    taken = {*_RESERVED, *_RESERVED_TOO, *(one.name for one in layout.outputs)}
    return {
        key: float(value)
        for key, value in properties.items()
        if isinstance(value, int | float) and not abs(value) > 3e38
        if key not in taken and not _BAD_NAME.fullmatch(key)
    }


def _strings(texts: Sequence[str]) -> NDArray[Any]:
    return np.array(texts, import_extra("h5py", "hdf5").string_dtype())


def _vary(item: Any, *, sample: bool = False, time: bool = False) -> None:
    item.attrs.update(sample_varying=sample, time_varying=time)


def _write_boundaries(parent: Any, layout: _Layout) -> None:
    grid = layout.grid
    owners: dict[tuple[str, str, tuple[int, ...]], list[str]] = {}
    for output in layout.outputs:
        found = sides(output.source.column, grid.dims) if output.source.space else {}
        for (dim, _), kind in found.items():
            if kind is not None:
                ends = tuple(end for end in (0, -1) if found.get((dim, end)) == kind)
                names = owners.setdefault((dim, kind, ends), [])
                names += [output.name] * (output.name not in names)
    for (dim, kind, ends), names in owners.items():
        mask = np.zeros(_cells(grid)[grid.dims.index(dim)], bool)
        mask[list(ends)] = True
        side = "" if len(ends) == 2 else ("_lower", "_upper")[ends[0]]
        group = parent.create_group(f"{dim}_{kind}{side}")
        group.create_dataset("mask", data=mask)
        _vary(group)
        group.attrs.update(
            bc_type=kind.upper(), associated_dims=_strings([dim]), associated_fields=_strings(names)
        )


def _tally(
    tallies: _Tallies, before: dict[str, NDArray[Any]], output: _Output, array: NDArray[Any]
) -> None:
    values = array.reshape(-1, *output.components)
    values = np.array(np.moveaxis(values, 0, -1), np.float64, order="C")
    pair = tallies.setdefault(output.name, [None, None])
    with np.errstate(all="ignore"):
        if output.name in before:
            pair[1] = merge(pair[1], Moments.of(values - before[output.name]))
        before[output.name] = values.copy()
        pair[0] = merge(pair[0], Moments.of(values))


def _yaml(value: Any) -> str:
    if isinstance(value, str):
        safe = (
            one
            if one.isascii() and one.isprintable() and one not in '"\\'
            else f"\\U{ord(one):08x}"
            for one in value
        )
        return f'"{"".join(safe)}"'
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    # PyYAML reads 1e-05, which has no point, as text.
    return (
        f"{value:.16e}"
        if math.isfinite(value)
        else repr(value).replace("inf", ".inf").replace("nan", ".nan")
    )
