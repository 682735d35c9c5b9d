"""Reading only this process's part of an array that lies on several."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Form, Kind, Region, Shown, Source, Stored, Wanted, leaf_name
from simlog.arrays import is_part
from simlog.struct import Trace, Walk


class _Unread:
    """A leaf that is read as it is sliced."""

    def __init__(self, source: Source, frame: int, name: str, form: Form) -> None:
        self._source, self._frame, self._name = source, frame, name
        self.shape, self.dtype = form.shape, form.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> NDArray[Any]:
        picks = [range(size) for size in self.shape]
        picks[: len(index)] = [pick[part] for pick, part in zip(picks, index, strict=False)]
        region = Region(self.shape, tuple(picks))
        if 0 in region.sizes:
            return np.empty(region.sizes, self.dtype)
        found = self._source.read([self._frame], [Wanted(self._name, None, region)])[self._name, 0]
        if not region.suits(found.form) or found.form.dtype != self.dtype:
            raise ValueError("it was written again while it was being read")
        return found.array


def load(source: Source, frame: Shown, template: Any, names: Sequence[str]) -> dict[str, Stored]:
    """The leaves with these names. Those of which the template wants a part are left unread."""
    leaves = () if template is None else Walk().leaves(Trace(template))
    parts = {leaf_name(one) for one in leaves if is_part(one.value)}
    unread = {}
    if some := [name for name in names if name in parts]:
        for name, form in zip(some, source.describe([frame.number], some)[0], strict=True):
            if form.kind is Kind.ARRAY and form.shape:
                lazy = _Unread(source, frame.number, name, form)
                unread[name] = Stored(form, np.empty(0, form.dtype), lazy)
    return source.leaves_of(frame, [name for name in names if name not in unread]) | unread
