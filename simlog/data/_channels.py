"""Channels: named leaves as one normalised array, with all that it takes to get them back."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from simlog._frames import Convention
from simlog._model import (
    Annotation,
    Axis,
    Components,
    Description,
    Survey,
    align,
    interpret,
    leaf_names,
    parse_annotation,
    unit_conversion,
    whole_number,
)
from simlog.arrays import adapter_of, framework_of, to_numpy, units_of, without_unit
from simlog.data._columns import BatchRequest, Column
from simlog.data._normalized import NormalizedStream, leaves_below
from simlog.data._packing import Packing
from simlog.data._streams import DataStream
from simlog.data._windows import current_source, lineup_after, no_such_leaf
from simlog.errors import UNPARSABLE, InputError, InputTypeError, MissingDataError, suggest
from simlog.scene import Run, Scene
from simlog.struct import Trace, Walk

_UNCHANGED = {"mean": 0, "std": 1, "rms": 1, "min": 0, "max": 1}


class Channels(DataStream):
    """Leaves as one normalised array, with a channel for each of their components.

    It is a stream for a reader, and packs and unpacks arrays by itself too. Missing cells become 0.
    A leaf that is one number, or a few, fills its channels. Beside a surface, a volume has a
    channel for each level. A checkpoint holds it, so a model can be used without its training data.

    It learns the leaves' axes and units from `Dataset.statistics`, or else from the first reader,
    from `load_state_dict`, or from a first `pack` of one frame.

    Args:
        names: The leaves, in the order of the channels. With `statistics`, "velocity" also stands
            for the leaves "velocity_x" and "velocity_y".
        statistics: By name, as `NormalizedStream` takes them. By default, values stay as they are.
        method: "std", "rms" or "range", as for `NormalizedStream`.
        axis: Where the channels lie among the axes of one frame: 0 for torch, -1 for JAX.

    Raises:
        MissingDataError: `statistics` lacks a leaf.
        InputError: The leaves have different cells, or the statistics are not finite.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> arrays = {"p": rng.random((9, 8, 8)), "velocity": rng.random((9, 8, 8, 2))}
        >>> runs = Dataset.open(arrays, time_axis=0)
        >>> channels = Channels(["p", "velocity"], runs.statistics())
        >>> batch = BatchReader(runs, channels)[:4]
        >>> channels.names, batch.shape
        (['p', 'velocity.x', 'velocity.y'], (4, 3, 8, 8))
        >>> np.allclose(channels.unpack(batch)["velocity"], arrays["velocity"][:4])
        True
    """

    def __init__(
        self,
        names: str | Iterable[str],
        statistics: Any = None,
        *,
        method: str = "std",
        axis: int = 0,
    ) -> None:
        self._axis, listed = whole_number("axis", axis, None), leaf_names(names, "names")
        listed = tuple(leaf for name in listed for leaf in _leaves_of_vector(name, statistics))
        if len(set(listed)) < len(listed):
            raise InputError(f"names has a leaf twice: {listed}.")
        self._take({name: _normalized(name, statistics, method) for name in listed})

    def _take(self, streams: dict[str, NormalizedStream]) -> None:
        """Each has the convention of its leaf, once that is known."""
        leaves = {
            name: (convention.leaf, stream.offset, stream.scale)
            for name, stream in streams.items()
            for convention in stream._conventions.values()
        }
        self._known = Packing(leaves, self._axis) if 0 < len(leaves) == len(streams) else None
        self._streams, self._inputs = streams, list(streams.values())

    def _learn(self, conventions: Mapping[str, Convention]) -> None:
        streams = dict(self._streams)
        for name, convention in conventions.items():
            streams[name] = _scaled(streams[name].offset, streams[name].scale, name, convention)
        self._take(streams)

    def _unknown(self) -> list[str]:
        return [name for name, stream in self._streams.items() if not stream._conventions]

    def _learn_from(self, scenes: Sequence[Run], lead: Run | None) -> None:
        found = {}
        for name in self._unknown() if scenes else ():
            surveys = (Survey(current_source(scene)) for scene in scenes)
            having = (one for one in surveys if one.has_leaf(name) or one.said.main_leaf(name))
            if (survey := next(having, None)) is None:
                raise no_such_leaf(name, scenes)
            leaf = survey.describe(name)
            lineup = lineup_after(lead, [leaf.name])
            lineup.add({leaf.name: leaf}, survey.source.path)
            found[name] = lineup.conventions[leaf.name]
        self._learn(found)

    @property
    def _packing(self) -> Packing:
        if self._known is None:
            raise InputError(
                f"{self!r} does not know its leaves' axes yet. Give it the dataset's statistics, "
                "make a reader with it, or load its state."
            )
        return self._known

    @property
    def names(self) -> list[str]:
        """One for each channel, such as "pressure" and "velocity.x"."""
        return list(self._packing.names)

    @property
    def mask(self) -> DataStream:
        """A stream of the same shape, which is False where cells are missing."""
        return _Mask(self)

    def pack(self, leaves: Any) -> Any:
        """Make the normalised array of some leaves.

        Args:
            leaves: A state, or arrays of NumPy, JAX or torch by name, with any axes before those of
                a frame. They must be in the units and axes of the statistics; a reader brings a
                scene's to those. Cells are missing where a masked array says so, or where they
                hold the leaf's fill value.

        Returns:
            An array of that library, in float32 unless the leaves are wider. Gradients pass.

        Raises:
            MissingDataError: A leaf is absent.
            InputError: A shape does not fit, or a cell of a NumPy array that is not missing is NaN,
                infinite, or a billion times its channel's scale.
        """
        if Walk().kind(Trace(leaves)) is None and not isinstance(leaves, Mapping):
            raise InputTypeError(f"pack takes a dict of arrays, not a {type(leaves).__name__}.")
        leaves = dict(
            _named(Trace(dict(leaves) if isinstance(leaves, Mapping) else leaves), self._streams)
        )
        for name in self._streams.keys() - leaves.keys():
            raise MissingDataError(f"There is no leaf {name!r} to pack.{suggest(name, leaves)}")
        shapes = {name: tuple(np.shape(leaves[name])) for name in self._unknown()}
        if shapes:
            guesses = {name: interpret(name, shape, Annotation()) for name, shape in shapes.items()}
            self._learn({name: Convention(leaf, repr(self)) for name, leaf in guesses.items()})
        packing, arrays, masks = self._packing, [], []
        for name, stream in self._streams.items():
            ((leaf, _),) = stream._conventions.values()
            values, mask = _values_and_mask(leaves[name], leaf)
            arrays.append(values)
            masks.append(mask)
        return packing.pack(arrays, masks)

    def unpack(self, array: Any) -> dict[str, Any]:
        """Turn a packed array, such as a model's output, back into leaves in their own units.

        Args:
            array: One of NumPy, JAX or torch, with any axes before those of a frame.

        Returns:
            Arrays of that library by name. Gradients pass.

        Raises:
            InputError: The array has not these channels at `axis`.
        """
        return self._packing.unpack(array if hasattr(array, "shape") else to_numpy(array))

    def annotate(self, scene: Scene) -> None:
        """Tell a scene the units, axes and components of the leaves that `unpack` gives.

        Scores can then line them up with a truth that has others.

        Args:
            scene: The one that they are written to.
        """
        for name, stream in self._streams.items():
            for leaf, _ in stream._conventions.values():
                labels = next((one.labels for one in leaf.components if not one.guessed), None)
                dims = None if leaf.guessed else leaf.dims
                words: dict[str, Any] = {"units": leaf.units, "dims": dims, "components": labels}
                if said := {key: value for key, value in words.items() if value}:
                    scene.annotate(name, **said)

    def _mapped(self, request: BatchRequest, function: Any) -> Column:
        """`function` gets a list of the leaves' values, for all examples at once if they stack."""
        columns = [stream._masked._column(request) for stream in self._streams.values()]
        for (name, stream), column in zip(self._streams.items(), columns, strict=True):
            ((leaf, path),) = stream._conventions.values()
            if len(shape := np.shape(column.cells[0][0])) != len(leaf.shape):
                place = request.place(0, 0)
                raise InputError(f"{name!r} is {shape} in {place}, and {leaf.shape} in {path}.")
            given = request.index.required[leaf.name].leaf
            if given is not leaf and not align(leaf, given).is_identity:
                raise InputError(
                    f"The reader gives {name!r} in other units or axes than {path} have. Make it "
                    "after they are loaded."
                )
        if all(column.is_dense for column in columns):
            with contextlib.suppress(InputError):  # It comes again below, with its frame.
                return Column(function([column.cells for column in columns]))
        cells: list[list[Any]] = [[] for _ in request.windows]
        for example, row in enumerate(cells):
            for frame, values in enumerate(request.each(columns, example, self)):
                try:
                    row.append(function(list(map(np.asanyarray, values))))
                except InputError as error:
                    raise InputError(f"In {request.place(example, frame)}: {error}") from None
        return Column(cells)

    def _compute(self, request: BatchRequest) -> Column:
        def packed(arrays: list[Any]) -> Any:
            masks = [np.ma.getmaskarray(one) if np.ma.is_masked(one) else None for one in arrays]
            return self._packing.pack(list(map(np.asarray, arrays)), masks)

        return self._mapped(request, packed)

    def state_dict(self) -> dict[str, Any]:
        """The leaves with their axes, units, offsets and scales.

        Returns:
            JSON data for `load_state_dict`.
        """
        leaves = {
            name: {
                "offset": stream.offset.tolist(),
                "scale": stream.scale.tolist(),
                "leaf": next((_words(one.leaf) for one in stream._conventions.values()), None),
            }
            for name, stream in self._streams.items()
        }
        # As text, it has one structure whatever the template for a checkpoint knows already.
        return {"channels": json.dumps({"axis": self._axis, "leaves": leaves}, default=str)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Become the `Channels` that gave this state.

        Args:
            state: What `state_dict` returned.

        Raises:
            InputError: It is that of other leaves. `Channels([])` takes any.
        """
        try:
            saved, streams = json.loads(state["channels"]), {}
            for name, one in saved["leaves"].items():
                offset, scale = (_numbers(one[key]) for key in ("offset", "scale"))
                convention = one["leaf"] and Convention(_leaf(one["leaf"]), "the saved channels")
                streams[name] = _scaled(offset, scale, name, convention)
            axis = saved["axis"]
        except UNPARSABLE:
            raise InputError("load_state_dict takes what Channels.state_dict returned.") from None
        if self._streams and streams and streams.keys() != self._streams.keys():
            raise InputError(f"The state has the leaves {list(streams)}, and this is {self!r}.")
        self._axis = axis
        self._take(streams)

    def __repr__(self) -> str:
        return f"Channels({list(self._streams)})"


class _Mask(DataStream):
    def __init__(self, channels: Channels) -> None:
        self._channels, self._inputs = channels, [channels]

    def _compute(self, request: BatchRequest) -> Column:
        join = self._channels._packing.joined
        return self._channels._mapped(
            request, lambda leaves: ~join(list(map(np.ma.getmaskarray, leaves)))
        )

    def __repr__(self) -> str:
        return f"{self._channels!r}.mask"


def _leaves_of_vector(name: str, statistics: Any) -> list[str]:
    """`name`, or for a vector whose components are leaves, those."""
    if not isinstance(statistics, Mapping) or name in statistics:
        return [name]
    parts = (f"{name}{joint}{direction}" for joint in "_." for direction in "xyz")
    return [part for part in parts if part in statistics] or [name]


def _normalized(name: str, statistics: Any, method: str) -> NormalizedStream:
    if statistics is None:
        return NormalizedStream(name, _UNCHANGED, method=method)
    stored = name
    if isinstance(statistics, Mapping) and name not in statistics:
        stored = next((one for one in leaves_below(name) if one in statistics), name)
    return NormalizedStream(stored, statistics, method=method)


def _scaled(offset: Any, scale: Any, name: str, convention: Convention | None) -> NormalizedStream:
    stream = NormalizedStream(
        convention.leaf.name if convention else name, {"mean": offset, "std": scale}
    )
    stream._conventions = {convention.leaf.name: convention} if convention else {}
    return stream


def _named(node: Trace, wanted: Collection[str]) -> Iterator[tuple[str, Any]]:
    """The parts of a state on the ways to the wanted names, and beside them."""
    path, value, walk = node.path(), node.value, Walk()
    if isinstance(value, dict) and value.keys() == {"data", "mask", "fill_value"}:
        value = np.ma.MaskedArray(value["data"], value["mask"])  # as read without a template
    yield path, value
    if np.ma.isMaskedArray(value):
        yield f"{path}.data", value
    elif node.parent is None or any(name.startswith(f"{path}.") for name in wanted):
        for child in walk.children(kind, node) if (kind := walk.kind(node)) else ():
            yield from _named(child, wanted)


def _values_and_mask(given: Any, leaf: Description) -> tuple[Any, Any]:
    values, units = without_unit(given), units_of(given)
    mask = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    if np.ma.isMaskedArray(values) or framework_of(adapter_of(values)) not in ("jax", "torch"):
        values = to_numpy(np.ma.getdata(values) if np.ma.isMaskedArray(values) else values)
    for fill in (*leaf.missing.fill_values, *([np.nan] if leaf.missing.nan else [])):
        with np.errstate(over="ignore"):
            marks = values != values if np.isnan(fill) else values == fill
        mask = marks if mask is None else mask | marks
    if units and leaf.units:
        conversion = unit_conversion(units, leaf.units, repr(leaf.name))
        values = values * conversion.scale + conversion.offset
    return values, mask


def _numbers(saved: Any) -> Any:
    """JSON has no complex numbers, so those are text."""
    array = np.array(saved)
    return array.astype(complex) if array.dtype.kind == "U" else array


def _words(leaf: Description) -> dict[str, Any]:
    """What packing and lining up need of a leaf. Users keep this in their checkpoints."""
    ends = [None if one.positions is None else [1, 0] if one.falls else [0, 1] for one in leaf.axes]
    return {
        "name": leaf.name,
        "kind": leaf.kind,
        "axes": [[one.name, one.length, one.role, ends[one.index]] for one in leaf.axes],
        "components": [[part.axis, part.labels, part.guessed] for part in leaf.components],
        "guessed": leaf.guessed,
        "staggered": leaf.staggered,
        "units": leaf.units,
        "fill_value": [*leaf.missing.fill_values, *(["nan"] if leaf.missing.nan else [])],
    }


def _leaf(words: Mapping[str, Any]) -> Description:
    axes = [
        Axis(index, name, length, role, bounds=ends and tuple(ends))
        for index, (name, length, role, ends) in enumerate(words["axes"])
    ]
    parts = [Components(n, tuple(labels), (), guess) for n, labels, guess in words["components"]]
    return Description(
        words["name"],
        words["kind"],
        tuple(axes),
        words["guessed"],
        tuple(parts),
        words["units"],
        missing=parse_annotation({"fill_value": words["fill_value"]}).missing,
        staggered=words["staggered"],
    )
