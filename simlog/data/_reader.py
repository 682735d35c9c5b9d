"""BatchReader: a dataset's frames as examples and batches."""

import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from simlog._frames import block_length
from simlog._model import whole_number
from simlog.arrays import to_numpy
from simlog.data._batches import Batches
from simlog.data._channels import Channels
from simlog.data._columns import BatchRequest
from simlog.data._dataloader import SharedNumber, collatable, key_from_torch, ragged_paths
from simlog.data._dataset import Dataset
from simlog.data._fields import Fields
from simlog.data._loader import Loader
from simlog.data._normalized import NormalizedStream, shared_conventions
from simlog.data._order import Order, draw, epoch_key
from simlog.data._ragged import ListStream
from simlog.data._space import CropAndSymmetries, Symmetry
from simlog.data._streams import DataStream
from simlog.data._transform import example_of, stacked, transformed
from simlog.data._windows import Window, WindowIndex
from simlog.errors import InputError, InputTypeError, SimlogError
from simlog.struct import Trace, Walk, where

_LAST = ("clip", "skip", "wrap")
_SAMPLED_FRAMES = 16
_SAMPLED_EXAMPLES = 4
_SMALL_BATCH_BYTES = 64 << 10

Shape = tuple[int | None, ...]


class ExampleIndexError(SimlogError, IndexError):
    """A reader has no example at an index."""


class ArraySpec:
    """What is known of an array before it is read. Not a tuple or a dataclass, so it is a leaf."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"ArraySpec({self.shape}, {self.dtype})"


class BatchReader:
    """Examples from the scenes of `dataset`, each shaped like `fields`.

    The reader has the frames that the scenes have when it is made. `crop` and `augment` act on the
    stored leaves, streams on the result, and `transform` last. Their random choices depend on the
    seed, the epoch and the example alone.

    `reader[i]` is an example, and a slice or a list of numbers gives a batch. So a reader is also
    a dataset for torch's `DataLoader`.

    Args:
        dataset: A `Dataset`, or what one is made of.
        fields: Any struct of leaf names and streams.
        frames: An example is one frame, or a window of so many, or with "all" a trajectory.
        stride: The distance between the frames of a window.
        shift: The distance between the starts of windows.
        skip: How many of the frames that have the leaves to leave out at the start of each scene.
        crop: A size for each spatial axis: a tuple in the order of the axes, or a dict by name.
            An axis without a size stays whole.
        augment: Symmetries: `simlog.data.Flip`, `Rotate90` and `Roll`.
        vectors: For the symmetries, each vector that has a leaf for each component, as in
            `[{"x": "u", "y": "v"}]`. By default, those with names such as `Vx` or `E.y`.
        transform: `transform(example, rng)` returns the example to give in its place.

    Attributes:
        dataset: The `Dataset` that it reads.

    Raises:
        MissingDataError: No scene has one of the leaves.
        InputError: Two scenes cannot be lined up, or the crop or a symmetry cannot treat a leaf.

    Example:
        >>> runs = Dataset.open({"u": np.arange(6.0)}, time_axis=0)
        >>> reader = BatchReader(runs, {"u": "u", "frame": FrameStream()}, frames=3)
        >>> len(reader), reader[1]
        (4, {'u': array([1., 2., 3.]), 'frame': array([1, 2, 3])})
    """

    def __init__(
        self,
        dataset: Dataset,
        fields: Any,
        *,
        frames: int | Literal["all"] | None = None,
        stride: int = 1,
        shift: int = 1,
        skip: int = 0,
        crop: Sequence[int | None] | Mapping[str, int | None] | int | None = None,
        augment: Iterable[Symmetry] = (),
        vectors: Sequence[Mapping[str, str]] | None = None,
        transform: Callable[[Any, np.random.Generator], Any] | None = None,
    ) -> None:
        self.dataset = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
        self._fields = Fields(fields)
        stride, shift = whole_number("stride", stride, 1), whole_number("shift", shift, 1)
        if frames is None and stride != 1:
            raise InputError(
                "stride is the distance between a window's frames, so it needs frames. For every "
                f"{stride}. frame alone, pass shift={stride}."
            )
        if isinstance(frames, str):
            if frames != "all" or shift != 1:
                raise InputError("frames is a number, None, or 'all', which takes no shift.")
            length = None
        else:
            length = 1 if frames is None else whole_number("frames", frames, 1)
        self._windowed = frames is not None
        self._skip, space = whole_number("skip", skip, 0), CropAndSymmetries(crop, augment, vectors)
        if transform is not None and not callable(transform):
            raise InputTypeError(f"transform is a function of (example, rng), not {transform!r}.")
        self._transform = transform
        # That of the epoch which `set_epoch` chose, or 0. Persistent workers must see it change.
        self._key = SharedNumber() if space or transform is not None else None
        scenes, lead = self.dataset.scenes, self.dataset._lead
        for stream in list(self._fields.graph()):
            if isinstance(stream, Channels):
                stream._learn_from(scenes, lead)
        normalized = [one for one in self._fields.graph() if isinstance(one, NormalizedStream)]
        # Statistics that come from other scenes fit these only in their own conventions.
        required = shared_conventions(stream._conventions for stream in normalized)
        self._index = WindowIndex(
            scenes, self._fields.needs, length, stride, shift, self._skip, space, lead, required
        )
        for stream in normalized:
            stream._check(self._index)
        if not len(self):
            warnings.warn(self._why_empty(), stacklevel=2)

    def _why_empty(self) -> str:
        if not len(self.dataset):
            return "The reader has no examples, because its dataset has no scenes."
        skipped = f" after the {self._skip} that are skipped" if self._skip else ""
        return (
            f"The reader has no examples: no scene has more than {self._index.longest_run} frames "
            f"in a row with all of the leaves {list(self._index.needs.leaves)}{skipped}."
        )

    def __len__(self) -> int:
        return len(self._index)

    def set_epoch(self, epoch: int, seed: int = 0) -> None:
        """Choose the crops, symmetries and `rng` that `reader[i]` gets. At first both are 0.

        Until this is called, a torch `DataLoader` draws new ones at each pass, from torch's seed.
        It reaches the workers too. `all_batches` and `loader` go by their own seed and epoch.

        Args:
            epoch: The epoch's number, from 0.
            seed: Another one gives other choices in every epoch.
        """
        key = epoch_key(whole_number("seed", seed, None), whole_number("epoch", epoch, 0))
        if self._key and self._key.process == os.getpid():
            self._key.set(key)
        elif self._key:  # A worker chooses for itself alone.
            self._key = SharedNumber(key)

    def _current_key(self) -> int:
        """That of the random choices outside `all_batches`."""
        return (self._key.get() or key_from_torch() or epoch_key(0, 0)) if self._key else 0

    def __getitem__(self, index: Any) -> Any:
        """An example for a number; a batch for a slice or a list of numbers."""
        if isinstance(index, slice):
            return self._batch(range(len(self))[index], self._current_key())
        if type(index) is not int:
            array = to_numpy(index)
            if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
                raise InputTypeError(
                    f"A reader takes a number, a slice or a list of numbers, not {index!r}."
                )
            index = array.tolist()
            if array.ndim:
                if index and not 0 <= min(index) <= max(index) < len(self):
                    index = map(self._position, index)
                return self._batch(index, self._current_key())
        request = self._request([self._position(index)], self._current_key())
        if self._transform is not None:
            return self._example(request, 0)
        return self._fields.filled([array[0] for array in self._arrays(request)])

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """The examples of one batch of a torch `DataLoader`, read at once and padded alike."""
        positions = [self._position(int(index)) for index in indices]
        request = self._request(positions, self._current_key())
        examples = [self._example(request, number) for number in range(len(positions))]
        is_even = all(stream._column(request).is_dense for stream in self._fields.streams)
        paths = () if is_even and self._transform is None else ragged_paths(examples)
        ragged = {path: repr(self._fields.given.get(path, path)) for path in paths}
        return collatable(examples, self._fields.listed, ragged)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def _position(self, index: int) -> int:
        count = len(self._index)
        if not -count <= index < count:
            raise ExampleIndexError(f"The reader has {count} examples, and no number {index}.")
        return index % count

    def _request(self, indices: list[int], key: int, slack: int = 0) -> BatchRequest:
        windows = list(map(self._index.__getitem__, indices))
        draws = [draw(key, index) for index in indices] if self._key else []
        return BatchRequest(self._index, windows, draws, slack)

    def _batch(self, indices: Iterable[Any], key: int) -> Any:
        if listed := list(map(int, indices)):
            return self._made(self._request(listed, key))
        request = self._request(self._sample(1), key)
        if self._transform is not None:
            return Walk().map(_emptied, Trace(self._made(request)), validate=False)
        return self._fields.filled(array[:0].copy() for array in self._arrays(request))

    def _epoch_batch(self, seed: int, epoch: int, indices: Iterable[Any]) -> Any:
        return self._batch(indices, epoch_key(seed, epoch))

    def _made(self, request: BatchRequest) -> Any:
        if self._transform is None:
            return self._fields.filled(self._arrays(request))
        examples = [Trace(self._example(request, n)) for n in range(len(request.windows))]
        return stacked(examples, self._fields, request)

    def _example(self, request: BatchRequest, number: int) -> Any:
        example = example_of(self._fields, request, number, self._windowed)
        if self._transform is None:
            return example
        return transformed(self._transform, example, request, number)

    def _arrays(self, request: BatchRequest) -> list[Any]:
        """Each stream's batch."""
        arrays = request.dense_leaves() if self._fields.are_leaves else None
        if arrays is not None:
            return arrays if self._windowed else [array[:, 0] for array in arrays]
        arrays = []
        given: dict[int, Any] = {}
        for stream in self._fields.streams:
            array = stream._batch(request)
            if id(array) in given:  # One leaf, asked for twice: each array is the caller's own.
                array = array.copy()
            elif isinstance(array, np.ndarray):
                given[id(array)] = array
            arrays.append(array if self._has_frames(stream, request) else _first_frames(array))
        return arrays

    def _has_frames(self, stream: DataStream, request: BatchRequest) -> bool:
        return self._windowed and stream._column(request).per_frame

    def _sample(self, count: int) -> list[int]:
        if not len(self):
            raise InputError(self._why_empty())
        return sorted({n * (len(self) - 1) // max(count - 1, 1) for n in range(count)})

    def batch_spec(self) -> Any:
        """The shapes and dtypes of a batch, found from a few frames.

        Returns:
            A struct like a batch, whose arrays are replaced by objects with `shape` and `dtype`. A
            size is None for the batch axis, and where it varies by padding or among those frames.

        Raises:
            InputError: The reader has no examples, or a leaf changes its number of axes.
            InputTypeError: A stream gives lists.
        """
        for stream in self._fields.streams:
            if isinstance(stream, ListStream):
                raise InputTypeError(
                    f"{stream!r} gives lists, which have no shape. Use PaddedStream instead."
                )
        if self._transform is not None:
            return self._transformed_spec()
        windows = map(self._index.__getitem__, self._sample(_SAMPLED_FRAMES))
        picks = [Window(s, [frames[-(n % 2)]]) for n, (s, frames) in enumerate(windows)]
        seen: list[list[ArraySpec]] = [[] for _ in self._fields.streams]
        for pick, slack in [(picks[0], 1), *((pick, 0) for pick in picks)]:
            request = BatchRequest(self._index, [pick], [0], slack)
            for stream, found in zip(self._fields.streams, seen, strict=True):
                array = stream._batch(request)
                found.append(ArraySpec(array.shape[2:], array.dtype))
        specs = []
        for stream, found in zip(self._fields.streams, seen, strict=True):
            frames = (self._index.common_length(),) if self._has_frames(stream, request) else ()
            specs.append(_common_spec(found, frames, repr(stream)))
        return self._fields.filled(specs)

    def _transformed_spec(self) -> Any:
        """Only whole examples show what a transform makes of them."""
        indices, seen = self._sample(_SAMPLED_EXAMPLES), dict[str, list[ArraySpec]]()
        for number, index in enumerate([indices[0], *indices]):
            batch = Trace(self._made(self._request([index], key=number, slack=not number)))
            for leaf in Walk().leaves(batch):
                if isinstance(leaf.value, np.ndarray):
                    spec = ArraySpec(leaf.value.shape[1:], leaf.value.dtype)
                    seen.setdefault(leaf.path(), []).append(spec)

        def described(leaf: Trace) -> Any:
            found = seen.get(leaf.path())
            return _common_spec(found, (), where(leaf)) if found else leaf.value

        return Walk().map(described, batch, validate=False)

    def all_batches(
        self,
        batch_size: int = 1,
        *,
        last: str = "clip",
        loop: bool = False,
        shuffle: bool = False,
        seed: int = 0,
        shard: tuple[int, int] = (0, 1),
        even: bool | None = None,
        epoch: int = 0,
        prefetch: int = 2,
    ) -> Batches:
        """The batches of one epoch. For a new epoch at each pass, use `loader`.

        Args:
            batch_size: Examples in a batch.
            last: What becomes of an epoch's incomplete batch: "clip" gives it, "skip" drops it, and
                "wrap" fills it from the epoch's start.
            loop: Whether to go on through the later epochs without end.
            shuffle: Whether to give the examples in a random order.
            seed: With the epoch, it decides the order, the crops and the symmetries.
            shard: `(index, count)`, for this rank's part of each epoch.
            even: Whether to drop the examples that would make the shards unequal, other ones in
                each epoch. By default, only if `shuffle` is set.
            epoch: The first epoch to give.
            prefetch: The most batches that threads read ahead, while the caller works on others.
                Batches of plain leaves under 64 KiB are read ahead only from a URL.

        Returns:
            An iterator whose position can be saved.

        Raises:
            InputError: An option is out of range, `even` would drop all examples, or `loop` has no
                batch to give.

        Example:
            >>> runs = Dataset.open({"u": np.arange(6.0)}, time_axis=0)
            >>> list(BatchReader(runs, "u").all_batches(4))
            [array([0., 1., 2., 3.]), array([4., 5.])]
        """
        if last not in _LAST:
            raise InputError(f"last must be 'clip', 'skip' or 'wrap', not {last!r}.")
        if not isinstance(shard, tuple | list) or len(shard) != 2:
            raise InputTypeError(f"shard is a pair (index, count), not {shard!r}.")
        index = whole_number("The shard's index", shard[0], 0)
        count = whole_number(f"With the index {index}, the count of shards", shard[1], index + 1)
        batch_size, seed = (
            whole_number("batch_size", batch_size, 1),
            whole_number("seed", seed, None),
        )
        even = bool(shuffle if even is None else even)
        dropped = len(self) % count if even else 0
        order = Order(len(self), batch_size, last, bool(shuffle), seed, index, count, even, dropped)
        if dropped and not order.kept:
            raise InputError(
                f"The reader's {len(self)} examples cannot be shared evenly by {count} shards. Use "
                "fewer ranks, or pass even=False."
            )
        if loop and not order.batches:
            raise InputError(
                f"There is no batch to loop over: the reader has {len(self)} examples, this is "
                f"shard {index} of {count}, batch_size is {batch_size} and last is {last!r}."
            )
        epoch, prefetch = whole_number("epoch", epoch, 0), whole_number("prefetch", prefetch, 0)
        if prefetch and self._is_quick_to_read(batch_size):
            prefetch = 0
        load = functools.partial(self._epoch_batch, seed)
        return Batches(load, self._fingerprint, order, epoch, bool(loop), prefetch)

    def _is_quick_to_read(self, batch_size: int) -> bool:
        """Whether handing a batch from thread to thread would cost about as much as reading it."""
        index = self._index
        if not len(self) or index.requests > 1 or self._key or not self._fields.are_leaves:
            return False
        forms = index.expected(index.needs.leaves, index[0])
        frame_bytes = sum(form.nbytes for form in forms if form)
        return batch_size * len(index[0].frames) < block_length(frame_bytes, _SMALL_BATCH_BYTES)

    def _fingerprint(self) -> str:
        return self._index.fingerprint

    def loader(self, batch_size: int = 1, **options: Any) -> Loader:
        """Batches that can be passed over again and again, as Lightning and its like do.

        Args:
            batch_size: Examples in a batch.
            **options: Those of `all_batches`. `epoch` is that of the first pass.

        Returns:
            A `Loader`. Each pass over it is the next epoch, with its own order and crops.

        Example:
            >>> runs = Dataset.open({"u": np.arange(6.0)}, time_axis=0)
            >>> loader = BatchReader(runs, "u").loader(2, shuffle=True)
            >>> [len(list(loader)) for _ in range(2)], loader.epoch
            ([3, 3], 1)
        """
        return Loader(self.all_batches(batch_size, **options))

    def __repr__(self) -> str:
        return f"<BatchReader: {len(self)} examples from {len(self.dataset)} scenes>"


def _first_frames(batch: Any) -> Any:
    return [row[0] for row in batch] if isinstance(batch, list) else batch[:, 0]


def _emptied(leaf: Trace) -> Any:
    return leaf.value[:0].copy() if isinstance(leaf.value, np.ndarray) else leaf.value


def _common_spec(found: list[ArraySpec], frames: Shape, what: str) -> ArraySpec:
    shapes = {one.shape for one in found}
    if len({len(shape) for shape in shapes}) > 1:
        raise InputError(f"{what} changes its number of axes: {sorted(shapes)}.")
    sizes = (a[0] if len(set(a)) == 1 else None for a in zip(*shapes, strict=True))
    return ArraySpec((None, *frames, *sizes), np.result_type(*{one.dtype for one in found}))
