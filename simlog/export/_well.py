"""Converting to The Well: an HDF5 file for each scene, and the statistics of the training split."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import SPLITS
from simlog._frames import Moments, merge
from simlog._model import Description, Survey, unit_conversion
from simlog._storage import Disk
from simlog.data import Dataset
from simlog.errors import InputError, import_extra
from simlog.export._attributes import (
    all_properties,
    attributes_by_name,
    encoded,
    still_true,
    time_attributes,
)
from simlog.export._columns import Column, cast
from simlog.export._target import Advance, FolderTarget, Hdf5Stream, Plan
from simlog.export._well_layout import WellArray, WellLayout, lay_out
from simlog.scene import source_of

_GZIP = {"fast": 1, "small": 6}
# By field, and by "" for its values or "_delta" for their changes from frame to frame.
_Tallies = dict[tuple[str, str], Moments | None]


class WellTarget(FolderTarget):
    title = "The Well"

    def needs(self, survey: Survey, names: Collection[str]) -> Iterable[str]:
        return ()  # It has no place for the likes of cells' bounds.

    def examine(self, plan: Plan) -> None:
        import_extra("h5py", "hdf5")
        plan.details = lay_out(plan, self._columns(plan), self.options.dtype)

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
        _share_units([plan.details for plan in plans])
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
        if self.options.split is None and all(plan.source.format == "well" for plan in plans):
            own = {plan.source: plan.source.properties.get("split") for plan in plans}
            if "train" in own.values():  # A whole dataset keeps its splits.
                split_of |= {run: name for run, name in own.items() if name in SPLITS}
        for plan in plans:
            layout = plan.details
            layout.outputs.sort(key=lambda one: order[one.name])
            layout.parameters = {key: layout.parameters[key] for key in common}
            plan.folder = f"data/{plan.split or split_of[plan.source]}"

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> _Tallies:
        layout: WellLayout = plan.details
        found = layout.found
        name = plan.name or (
            os.path.basename(found.run.path) if source_of(found.run).folder else "sim_000000"
        )
        tallies: _Tallies = {}
        before: dict[str, NDArray[Any]] = {}

        def store(outputs: list[WellArray], where: Any, arrays: dict[str, NDArray[Any]]) -> None:
            """The arrays have a first axis of frames, which go to `where` in the datasets."""
            fields = {one.source.name: one.source for one in outputs}
            arranged = {key: one.arranged(arrays) for key, one in fields.items()}
            for output in outputs:
                dataset, source = datasets[output.name], output.source
                array = _rounded(output.values(arranged[source.name]), dataset.dtype, source.name)
                array = np.ascontiguousarray(array).reshape(-1, *dataset.shape[len(where) :])
                dataset[where] = array
                if output.group != "scalars" and plan.folder == "data/train":
                    _tally(tallies, before, output, array)

        with (
            directory.new_stream(f"{name}.hdf5") as raw,
            import_extra("h5py", "hdf5").File(stream := Hdf5Stream(raw), "w") as file,
        ):
            self._describe(file, layout)
            datasets = {one.name: self._create(file, layout, one) for one in layout.outputs}
            _add_attributes(file, layout, datasets)
            moving = [one for one in layout.outputs if not one.source.column.static]
            static = [one for one in layout.outputs if one.source.column.static]
            once = {one.name: found.read_static(one)[None] for one in _columns(static)}
            store(static, (slice(None),), once)
            for positions, arrays in found.blocks(_columns(moving)):
                store(moving, (0, slice(positions.start, positions.stop)), arrays)
                stream.check()
                advance(len(positions))
        stream.check()
        return tallies

    def _describe(self, file: Any, layout: WellLayout) -> None:
        found, grid = layout.found, layout.grid
        kind = found.run.properties.get("grid_type")
        file.attrs.update(
            dataset_name=self.options.name,
            grid_type=kind if isinstance(kind, str) else "cartesian",
            n_spatial_dims=len(layout.axes),
            n_trajectories=1,
            simulation_parameters=_strings(list(layout.parameters)),
            properties=json.dumps(all_properties(found)),
        )
        file.attrs.update(layout.parameters)
        dimensions = file.create_group("dimensions")
        dimensions.attrs["spatial_dims"] = _strings([axis.name for axis in layout.axes])
        times = dimensions.create_dataset("time", data=self._axis(layout.times))
        times.attrs.update(time_attributes(layout.time_units))
        _vary(times, time=True)
        for axis in layout.axes:
            positions = dimensions.create_dataset(axis.name, data=self._axis(grid.positions(axis)))
            positions.attrs.update({"units": axis.units} if axis.units else {})
            _vary(positions)
        for group in ("scalars", "t0_fields", "t1_fields", "t2_fields"):
            names = [one.name for one in layout.outputs if one.group == group]
            names += layout.parameters if group == "scalars" else ()
            file.create_group(group).attrs["field_names"] = _strings(names)
        for key, value in layout.parameters.items():
            _vary(file["scalars"].create_dataset(key, data=value, dtype=np.float32))
        _write_boundaries(file.create_group("boundary_conditions"), layout)

    def _axis(self, values: NDArray[np.float64]) -> NDArray[Any]:
        """Times or coordinates. Those whose steps float32 would blur stay as they are."""
        with np.errstate(all="ignore"):
            narrow = values.astype(self.options.dtype or values.dtype)
            is_sharp = np.allclose(np.diff(narrow), np.diff(values), rtol=1e-3, atol=0)
        return narrow if is_sharp else values

    def _create(self, file: Any, layout: WellLayout, output: WellArray) -> Any:
        column, leaf = output.source.column, output.source.description
        varying = [axis in output.along for axis in layout.axes]
        space = [axis.length if axis in output.along else 1 for axis in layout.axes if output.along]
        frames = () if column.static else (len(layout.found.frames),)
        storage: dict[str, Any] = {}
        if space and (level := _GZIP.get(self.options.compression or "none")):
            chunks = (1, *[1] * len(frames), *(min(one, 256) for one in space), *output.components)
            storage = {"chunks": chunks, "compression": level, "shuffle": True}
        dataset = file[output.group].create_dataset(
            output.name,
            shape=(1, *frames, *space, *output.components),
            dtype=layout.dtype_of(output.source),
            **storage,
        )
        _vary(dataset, sample=True, time=not column.static)
        if space:
            dataset.attrs["dim_varying"] = varying
        if output.group == "t2_fields":
            dataset.attrs.update(symmetric=False, antisymmetric=False)
        if output.units:
            dataset.attrs["units"] = output.units
        if leaf.boundary:
            dataset.attrs["boundary"] = json.dumps(_boundary_by_name(leaf))
        if leaf.pseudo:
            dataset.attrs["pseudo"] = True
        if space and layout.grid.has_nodes:
            dataset.attrs["centering"] = "node"
        if _can_miss(output):
            dataset.attrs["_FillValue"] = dataset.dtype.type(np.nan)
        return dataset

    def finish(self, plans: Sequence[Plan], results: Sequence[_Tallies], directory: Disk) -> None:
        totals: _Tallies = {}
        stats: dict[str, dict[str, Any]] = {}
        with np.errstate(all="ignore"):
            for tallies in results:
                totals |= {key: merge(totals.get(key), one) for key, one in tallies.items()}
            for (name, suffix), moments in totals.items():
                for figure in ("mean", "std", "rms"):
                    value = np.asarray(getattr(moments, figure)).tolist()
                    stats.setdefault(figure + suffix, {})[name] = value
        for name, value in stats.get("rms", {}).items():
            if not np.isfinite(value).all():
                plans[0].notes.append(f"{name!r} has NaN or infinity, and so do its statistics.")
        text = import_extra("yaml", "hdf5").safe_dump(stats, sort_keys=False)
        directory.write("stats.yaml", [text.encode()])


def _add_attributes(file: Any, layout: WellLayout, datasets: Mapping[str, Any]) -> None:
    """Add the leaves' own attributes, unless The Well has a use for their keys."""
    found = layout.found
    by_name = attributes_by_name(all_properties(found))
    owners = [(datasets[one.name], one.source.name) for one in layout.outputs]
    owners += [(file["dimensions"][axis.name], axis.coordinate or "") for axis in layout.axes]
    for dataset, name in owners:
        attrs = still_true(by_name.get(name, {}), None, found.survey.leaves)
        for key, value in encoded(attrs).items():
            if key and key not in dataset.attrs:
                dataset.attrs[key] = value


def _share_units(layouts: Sequence[WellLayout]) -> None:
    """The loader and the statistics know no units, so all scenes get the first that are said."""
    units: dict[str, str] = {}
    clock = next(filter(None, (layout.time_units for layout in layouts)), None)
    for layout in layouts:
        path = layout.found.run.path
        for n, output in enumerate(layout.outputs):
            if output.units:
                shared = units.setdefault(output.name, output.units)
                conversion = unit_conversion(output.units, shared, f"{output.name!r} of {path}")
                layout.outputs[n] = output._replace(units=shared, conversion=conversion)
        if layout.time_units and clock:
            conversion = layout.time_units.conversion_to(clock, f"the times of {path}")
            layout.times, layout.time_units = conversion(layout.times), clock


def _columns(outputs: Sequence[WellArray]) -> list[Column]:
    return list({one.name: one for output in outputs for one in output.source.columns}.values())


def _can_miss(output: WellArray) -> bool:
    return any(column.can_miss for column in output.source.columns)


def _boundary_by_name(leaf: Description) -> Any:
    """A list goes by the leaf's axes, which may be in another order here."""
    boundary = json.loads(leaf.boundary or "null")
    if not isinstance(boundary, list):
        return boundary
    axes = leaf.space if len(boundary) <= len(leaf.space) else leaf.axes
    return {axis.name: one for axis, one in zip(axes, boundary, strict=False) if axis in leaf.space}


def _rounded(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """Floats may be rounded on request. Integers may not, and nothing may become infinite."""
    with np.errstate(over="ignore"):
        result = cast(array, dtype, name)
    if not np.can_cast(array.dtype, dtype):
        is_float = array.dtype.kind == "f"
        lost = np.isinf(result) & np.isfinite(array) if is_float else result != array
        if lost.any():
            raise InputError(
                f"The leaf {name!r} has the value {array[lost][0]}, which {dtype} cannot hold. "
                "Leave it out, or leave dtype out."
            )
    return result


def _strings(texts: Sequence[str]) -> NDArray[Any]:
    return np.array(texts, import_extra("h5py", "hdf5").string_dtype())


def _vary(item: Any, *, sample: bool = False, time: bool = False) -> None:
    item.attrs.update(sample_varying=sample, time_varying=time)


def _write_boundaries(parent: Any, layout: WellLayout) -> None:
    """No two masks overlap, since the loader would take the last whichever fields it names."""
    lengths = {axis.name: axis.length for axis in layout.axes}
    masks: dict[tuple[str, str], list[int]] = {}
    for (dim, end), kind in layout.sides.items():
        masks.setdefault((dim, kind), []).append(end)
    for (dim, kind), ends in masks.items():
        mask = np.zeros(lengths[dim], bool)
        mask[ends] = True
        side = "" if len(ends) == 2 else ("_lower", "_upper")[ends[0]]
        group = parent.create_group(f"{dim}_{kind}{side}")
        group.create_dataset("mask", data=mask)
        _vary(group)
        group.attrs.update(
            bc_type=kind.upper(), associated_dims=_strings([dim]), associated_fields=_strings([])
        )


def _tally(
    tallies: _Tallies, before: dict[str, NDArray[Any]], output: WellArray, array: NDArray[Any]
) -> None:
    """`array` has some frames, and `before` each field's values in the frame before those."""
    values = np.moveaxis(array.reshape(len(array), -1, *output.components), (0, 1), (-2, -1))
    values = np.array(values, np.float64, order="C")
    with np.errstate(all="ignore"):
        deltas = np.diff(values, axis=-2, prepend=before.get(output.name, values[..., :0, :]))
        before[output.name] = values[..., -1:, :].copy()
        for suffix, some in [("", values), ("_delta", deltas)] if deltas.size else [("", values)]:
            one = some.reshape(*output.components, -1)
            moments = Moments.of(one, np.isnan(one) if _can_miss(output) else None)
            tallies[output.name, suffix] = merge(tallies.get((output.name, suffix)), moments)
