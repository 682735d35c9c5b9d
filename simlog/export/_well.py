"""Converting to The Well: an HDF5 file for each scene, and the statistics of the training split."""

import json
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import SPLITS
from simlog._storage import Disk
from simlog.data import Dataset, Moments, merge
from simlog.errors import InputError, import_extra
from simlog.export._columns import Column, cast
from simlog.export._target import Advance, Plan, Target
from simlog.export._well_layout import Layout, Output, lay_out
from simlog.scene import Scene

_GZIP = {"fast": 1, "small": 6}
# By field, the moments of its values and of its changes from frame to frame.
_Tallies = dict[str, list[Moments | None]]


class WellTarget(Target):
    title = "The Well"

    def examine(self, plan: Plan) -> None:
        import_extra("h5py", "hdf5")
        plan.details = lay_out(plan, self._survey(plan), self.options.dtype)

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
        layout: Layout = plan.details
        found = layout.survey
        name = plan.name or (
            os.path.basename(found.scene.path) if isinstance(found.scene, Scene) else "sim_000000"
        )
        tallies: _Tallies = {}
        before: dict[str, NDArray[Any]] = {}

        def store(output: Output, where: Any, array: NDArray[Any]) -> None:
            if output.component is not None:
                array = array[(slice(None),) * len(output.source.space) + output.component]
            dataset = datasets[output.name]
            array = _rounded(array, dataset.dtype, output.source.column.name)
            array = array.reshape(dataset.shape[np.size(where) :])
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

    def _describe(self, file: Any, layout: Layout) -> None:
        found, grid = layout.survey, layout.grid
        kind = found.scene.properties.get("grid_type")
        file.attrs.update(
            dataset_name=self.options.name,
            grid_type=kind if isinstance(kind, str) else "cartesian",
            n_spatial_dims=len(grid.dims),
            n_trajectories=1,
            simulation_parameters=_strings(list(layout.parameters)),
            properties=json.dumps(found.scene.properties),
        )
        file.attrs.update(layout.parameters)
        dimensions = file.create_group("dimensions")
        dimensions.attrs["spatial_dims"] = _strings(grid.dims)
        _vary(dimensions.create_dataset("time", data=self._axis(found.clock())), time=True)
        for axis, (dim, cells) in enumerate(zip(grid.dims, layout.cells, strict=True)):
            _vary(
                dimensions.create_dataset(
                    dim, data=self._axis(grid.coordinates(found, axis, cells))
                )
            )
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

    def _create(self, file: Any, layout: Layout, output: Output) -> Any:
        column = output.source.column
        varying = [dim in output.along for dim in layout.grid.dims]
        cells = zip(layout.cells, varying, strict=True)
        space = [length if varies else 1 for length, varies in cells] if output.along else []
        frames = () if column.static else (len(layout.survey.frames),)
        storage: dict[str, Any] = {}
        if space and (level := _GZIP.get(self.options.compression or "none")):
            chunks = (1, *[1] * len(frames), *(min(one, 256) for one in space), *output.components)
            storage = {"chunks": chunks, "compression": level, "shuffle": True}
        dataset = file[output.group].create_dataset(
            output.name,
            shape=(1, *frames, *space, *output.components),
            dtype=layout.dtype_of(column),
            **storage,
        )
        _vary(dataset, sample=True, time=not column.static)
        if space:
            dataset.attrs["dim_varying"] = varying
        if output.group == "t2_fields":
            dataset.attrs.update(symmetric=False, antisymmetric=False)
        if "units" in column.about:
            dataset.attrs["units"] = column.about["units"]
        if "boundary" in column.about:
            dataset.attrs["boundary"] = json.dumps(_by_name(column, output))
        if column.about.get("pseudo"):
            dataset.attrs["pseudo"] = True
        if space and layout.grid.nodes:
            dataset.attrs["centering"] = "node"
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


def _by_name(column: Column, output: Output) -> Any:
    """Its boundary. A list goes by the leaf's axes, which may be in another order here."""
    boundary = column.about["boundary"]
    if not isinstance(boundary, list):
        return boundary
    named = dict(sorted(zip(output.source.space, output.along, strict=True)))
    places = range(len(boundary)) if len(boundary) <= len(named) else named
    return {dim: boundary[n] for dim, n in zip(named.values(), places, strict=False)}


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


def _write_boundaries(parent: Any, layout: Layout) -> None:
    """No two masks overlap, since the loader would take the last whichever fields it names."""
    grid, masks = layout.grid, dict[tuple[str, str], list[int]]()
    for (dim, end), kind in layout.sides.items():
        masks.setdefault((dim, kind), []).append(end)
    for (dim, kind), ends in masks.items():
        mask = np.zeros(layout.cells[grid.dims.index(dim)], bool)
        mask[ends] = True
        side = "" if len(ends) == 2 else ("_lower", "_upper")[ends[0]]
        group = parent.create_group(f"{dim}_{kind}{side}")
        group.create_dataset("mask", data=mask)
        _vary(group)
        group.attrs.update(
            bc_type=kind.upper(), associated_dims=_strings([dim]), associated_fields=_strings([])
        )


def _tally(
    tallies: _Tallies, before: dict[str, NDArray[Any]], output: Output, array: NDArray[Any]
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
