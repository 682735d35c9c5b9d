"""Copying any source to a new scene: its frames as they are stored, and its annotations."""

import functools
import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

from simlog._model import STATIC, Source, Survey, as_addition
from simlog._storage import Disk, attempt
from simlog._store._directory import open_store, start_scene
from simlog._store._recorder import Recorder
from simlog._store._snapshots import snapshots_of, static_snapshot
from simlog.proto.scene_pb2 import Manifest


class Copy:
    """A new scene at `place`, which nobody sees yet. It is complete when the `with` block ends."""

    def __init__(
        self, source: Source, place: Disk, manifest: Manifest, properties: Mapping[str, Any] = {}
    ) -> None:
        with attempt(f"create {place.path}"):
            start_scene(place, manifest, properties)
        self._source = source
        self.store = open_store(place, None)
        self._recorder = Recorder(
            self.store, declared=functools.cache(lambda: Survey(source).annotations())
        )

    def frames(
        self,
        frames: Sequence[int],
        names: Collection[str] | None = None,
        times: Sequence[float] | None = None,
        advance: Callable[[int], object] = int,
    ) -> None:
        """Copy ascending frames, or their leaves in `names`, under the same numbers.

        `times` are NaN where there is none, and by default the source's.
        """
        source = self._source
        known = dict(zip(frames, source.times(frames) if times is None else times, strict=True))
        for frame, stored in snapshots_of(source, frames, names):
            if stored is not None:
                layouts = source.view(frame).frame_layouts
                if any(one.is_addition for one in layouts):  # A job must not withdraw it unasked.
                    marked = as_addition(stored.layout, layouts[0].is_appended)
                    stored = stored._replace(layout=marked)
                time = None if math.isnan(known[frame]) else float(known[frame])
                self._recorder.write(stored, frame, time, exact=False)
            advance(1)

    def static(self, names: Collection[str] | None = None) -> None:
        if (stored := static_snapshot(self._source, names)) is not None:
            self._recorder.write(stored, STATIC, None, exact=True)

    def annotations(self, without: Collection[str] = ()) -> None:
        """Call it after the frames are copied, since leaves may describe themselves."""
        shown = Survey(self.store).annotations()
        lacking = {
            name: values
            for name, values in Survey(self._source).annotations().items()
            if name not in without and values != shown.get(name)
        }

        def change(manifest: Manifest) -> None:
            manifest.annotations = json.dumps(lacking)

        if lacking:
            self.store.edit_manifest(change)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._recorder.close()
