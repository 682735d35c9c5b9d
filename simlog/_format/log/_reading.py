"""The order of work in one read, so that neither small nor large leaves pay for the other kind."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from simlog._format.journal import DAMAGE, LeafGroup, Segments, WritePlan
from simlog._format.log._parts import PartedLeaf
from simlog._format.log._tile_caches import TileCaches
from simlog._format.log._tiled_write import TiledWrite
from simlog._format.log._write import Write
from simlog._model import Delivery, Node, Wanted, structure_cache
from simlog._storage import each, threads_for

_PACK_BYTES_AT_ONCE = 1 << 20
_SHARES_ITSELF = 4 << 20  # A leaf of this size spreads its own tiles over the threads.


class _ReadPlan:
    """How to read some leaves from the writes that have one plan."""

    def __init__(self, plan: WritePlan, group: LeafGroup) -> None:
        self.plan = plan
        self.packed: list[tuple[int, Node]] = []  # those that cannot be malformed
        self.others: list[tuple[int, Node]] = []
        for n, node in group.leaves:
            form = plan.forms[node.index]
            is_plain = form.is_numeric and form.dtype.kind != "U" and plan.sizes[node.index]
            (self.packed if is_plain and node.index in plan.packed else self.others).append(
                (n, node)
            )

    @functools.cached_property
    def strides(self) -> list[tuple[int, ...]]:
        forms = (self.plan.forms[node.index] for _, node in self.packed)
        return [(self.plan.pack_bytes, *np.empty(f.shape, f.dtype).strides) for f in forms]


_recipe = structure_cache(lambda plan, group: len(group.leaves))(_ReadPlan)


class Reading:
    """A small leaf is one strided copy out of all its frames' packs, and a large one is a job.

    Copying a frame pushes the interpreter out of the cache, so the jobs run after all the rest.
    """

    def __init__(
        self,
        segments: Segments,
        wanted: Sequence[Wanted],
        delivery: Delivery,
        is_native: bool,
        caches: TileCaches | None,
    ) -> None:
        self._segments, self._wanted, self._delivery = segments, wanted, delivery
        self._threaded, self._is_native = segments.storage.requests == 1, is_native
        self._caches = caches
        self._packs: dict[_ReadPlan, tuple[list[int], bytearray]] = {}
        self._jobs: list[tuple[Write, Node, Wanted, int]] = []
        self._pack_bytes = self._job_bytes = 0

    def add(self, write: Write, group: LeafGroup, position: int) -> None:
        recipe = _recipe(write.plan, group)
        if recipe.packed:
            if recipe not in self._packs:
                self._packs[recipe] = [], bytearray()
            positions, packs = self._packs[recipe]
            try:
                packs += memoryview(write.pack())
            except DAMAGE as error:
                raise self._segments.damage(write.row, recipe.packed[0][1].name, error) from None
            positions.append(position)
            self._pack_bytes += write.plan.pack_bytes
        for n, node in recipe.others:
            job, size = (write, node, self._wanted[n], position), write.plan.sizes[node.index]
            is_in_turn = self._caches is not None  # Each frame goes on from the one before.
            if node.index not in write.plan.packed and size < _SHARES_ITSELF and not is_in_turn:
                self._jobs.append(job)
                self._job_bytes += size
            else:
                self._run(job)
        if self._pack_bytes > _PACK_BYTES_AT_ONCE or self._segments.is_crowded:
            self.finish()
            self._segments.close()

    def _run(self, job: tuple[Write, Node, Wanted, int]) -> None:
        write, node, wanted, position = job
        cache = None if self._caches is None else self._caches[write.row.structure]
        fill: Callable[..., None] = functools.partial(write.fill, node, cache=cache)
        try:
            if isinstance(write, TiledWrite) and write.is_parted(node.index):
                fill = PartedLeaf(self._segments, write, node, self._is_native, self._caches).fill
            self._delivery.put(wanted, position, write.plan.forms[node.index], fill)
        except DAMAGE as error:
            raise self._segments.damage(write.row, node.name, error) from None

    def finish(self) -> None:
        """Deliver all that has been added."""
        for recipe, (positions, packs) in self._packs.items():
            plan, count = recipe.plan, len(positions)
            for (n, node), strides in zip(recipe.packed, recipe.strides, strict=True):
                form, offset = plan.forms[node.index], plan.packed[node.index]
                stack = np.ndarray((count, *form.shape), form.dtype, packs, offset, strides)
                self._delivery.put_stack(self._wanted[n], positions, form, stack)
        # Smaller jobs than 64 KiB do not repay the hand-over.
        worthwhile = self._threaded and self._job_bytes >= len(self._jobs) << 16
        each(self._run, self._jobs, threads_for(self._job_bytes) if worthwhile else 1)
        self._packs, self._jobs, self._pack_bytes, self._job_bytes = {}, [], 0, 0
