"""A run at one time: each leaf as it was last written by then."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simlog._frames._timeline import timeline_of
from simlog._model import Kind, Node, Source, Stored, View, item_key, layout_of, view_of
from simlog.errors import InputError, Malformed, MissingDataError

_ROUNDING = 1e-12  # the share by which a sum of time steps may have passed the time that is meant


class Moment(NamedTuple):
    """It shows leaves as a frame does, although they may come from several."""

    number: int  # the latest of those frames
    view: View
    origins: Mapping[str, int] = {}  # each leaf's frame, unless all are in the latest

    def frame_of(self, name: str) -> int:
        return self.origins.get(name, self.number)

    def by_frame(self, names: Sequence[str]) -> dict[int, list[str]]:
        groups: dict[int, list[str]] = {}
        for name in names:
            groups.setdefault(self.frame_of(name), []).append(name)
        return groups

    def leaves(self, source: Source, names: Sequence[str]) -> dict[str, Stored]:
        found: dict[str, Stored] = {}
        for frame, some in self.by_frame(names).items():
            found |= source.leaves(frame, some)
        return found


def moment_of_frame(source: Source, frame: int) -> Moment:
    return Moment(frame, source.view(frame))


def moment_at(source: Source, time: float) -> Moment:
    """`time` is in the run's own units. Of frames with one time, the highest counts."""
    latest = _latest_of_each_view(source, time)
    number, newest = latest[0]
    origins: dict[str, int] = {}
    roots: list[Node] = []
    for frame, view in latest:
        if view.leaves.keys() - origins.keys() or not roots:
            origins = dict.fromkeys(view.leaves, frame) | origins
            roots.append(view.own_root)
    if len(roots) == 1:
        return Moment(number, newest)
    static = newest.layouts[len(newest.frame_layouts) :]
    try:
        view = view_of((layout_of(tuple(_merged_items(roots, None))),), static)
    except Malformed as error:
        raise InputError(
            f"The frames of {source.path} up to the time {time:g} do not fit in one state: "
            f"{error}. Read them by number."
        ) from None
    return Moment(number, view, origins)


def _latest_of_each_view(source: Source, time: float) -> list[tuple[int, View]]:
    """The newest comes first."""
    limit = time + _ROUNDING * abs(time)
    with np.errstate(over="ignore"):
        single = np.float32(time)
    if float(str(single)) == time:  # 0.1 also means the float32 that prints so.
        limit = max(limit, float(single))
    if not (found := source.latest(limit) or timeline_of(source).latest(limit)):
        times = source.times()
        known, units = times[~np.isnan(times)], source.time_units()
        show = units.show if units else "{:g}".format
        start = f"Its first is {show(known.min())}." if len(known) else "No frame has a time."
        raise MissingDataError(
            f"{source.path} has no frame at or before the time {show(time)}. {start}"
        )
    found.sort(key=lambda one: one[:2], reverse=True)
    return [(frame, view) for _, frame, view in found]


def _merged_items(nodes: Sequence[Node], key: Any) -> Iterator[tuple[Any, ...]]:
    """What several frames have at one place, newest first. Only dicts are merged.

    A list or another library's object comes whole from one frame, since its parts belong together.
    """
    newest = nodes[0]
    if newest.index >= 0:
        yield key, newest.kind, newest.ndim, newest.dtype, newest.about, newest.shared, False
        return
    children: dict[Any, list[Node]] = {}
    for node in [one for one in nodes if one.is_plain_dict] if newest.is_plain_dict else [newest]:
        for child in node.children:
            inner = item_key(child.key) if node.kind is Kind.DICT else child.key
            children.setdefault(inner, []).append(child)
    yield key, newest.kind, len(children), None, newest.about, newest.shared, newest.partial
    for inner, versions in children.items():
        yield from _merged_items(versions, inner if newest.kind is Kind.DICT else None)
