"""Converting to a scene: from one store or codec to another, or from another tool's arrays."""

import os
from collections.abc import Iterator, Mapping

import numpy as np

from simlog.errors import InputError
from simlog.export import _copy
from simlog.export._arrays import Arrays
from simlog.export._selection import require_leaves
from simlog.export._target import Advance, Plan, Target
from simlog.export._upload import store_first
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Scene, _manifest, _npz_names, _settings
from simlog.scene._capture import snapshot
from simlog.scene._files import LocalFiles, write_file
from simlog.scene._layout import Item
from simlog.scene._leaves import Kind
from simlog.scene._npz import NpzStore
from simlog.scene._rows import STATIC


class StoreTarget(Target):
    title = "The npz store"  # The log holds everything.

    def _manifest(self, source: Scene | Arrays) -> Manifest:
        options = self.options
        format, compression = "log", "fast"
        if isinstance(source, Scene):
            format, compression = source.format, source.compression
        manifest = _manifest.new(options.format or format)
        settings = {"compression": options.compression or compression}
        _settings.apply({**settings, "tolerance": options.tolerance}, manifest)
        return manifest

    def examine(self, plan: Plan) -> None:
        format = self._manifest(plan.source).format
        if isinstance(self.options.tolerance, Mapping):
            require_leaves(self.options.tolerance, plan.leaves, plan.source.path, "tolerance")
        if format == "log":
            return
        store, owners = NpzStore(LocalFiles(""), None, format), dict[str, str]()
        for item in dict.fromkeys(_items(plan.source, set(plan.leaves))):
            root = Item(None, Kind.DICT, 1, None, "", False, False)
            alone = snapshot((root, item), [np.empty((0,) * item.size, item.dtype)])
            try:
                _npz_names.claim(owners, store.adapt(alone).layout, check=True)
            except InputError as error:
                plan.obstacles[item.key] = str(error).rstrip(".")

    def write(self, plan: Plan, directory: str, advance: Advance) -> None:
        source = plan.source
        names = set(plan.leaves) - plan.obstacles.keys()
        if isinstance(source, Scene) and self._changes_nothing(source, plan):
            self._copy_bytes(source, directory, advance)
            return
        with _copy.new_scene(directory, self._manifest(source)) as target:
            if isinstance(source, Arrays):
                source.record(target, plan.frames, names, advance)
                return
            _copy.copy_static(source, target, names)
            times = dict(zip(source.frames, source.times, strict=True))
            for frame in plan.frames:
                _copy.copy_frame(source, target, frame, names, time=times[frame])
                advance(1)
            _copy.copy_annotations(source, target, set(source.fieldnames) - names)
        _copy.copy_files(source, directory)

    def _changes_nothing(self, source: Scene, plan: Plan) -> bool:
        options = self.options
        return (
            source.format == (options.format or "log") == "log"
            and options.compression is None
            and options.tolerance is None
            and (plan.frames, plan.leaves) == (source.frames, source.fieldnames)
        )

    def _copy_bytes(self, source: Scene, directory: str, advance: Advance) -> None:
        """A lossy scene would grow if it were decoded, or lose more if it were encoded again."""
        files = source._files
        for group in store_first(_copy.file_names(files)):
            names = [name for name in group if name != _manifest.NAME]
            if not (files.is_local and self.options.to_url):
                _copy.copy_named_files(files, names, directory)
                continue
            for name in names:  # An upload needs no room for a second copy.
                os.makedirs(os.path.dirname(f"{directory}/{name}"), exist_ok=True)
                os.symlink(f"{files.path}/{name}", f"{directory}/{name}")
        manifest = Manifest()
        manifest.CopyFrom(source._store.manifest)
        manifest.identity = _manifest.new("log").identity
        os.makedirs(f"{directory}/store", exist_ok=True)
        write_file(f"{directory}/{_manifest.NAME}", [_manifest.to_bytes(manifest)], durable=False)
        # Damage must stop the conversion. Reading the local copy saves a second download.
        checked = source if files.is_local else Scene.at(directory)
        _copy.stored_frame(checked, STATIC)
        for frame in checked.frames:
            _copy.stored_frame(checked, frame)
            advance(1)


def _items(source: Scene | Arrays, names: set[str]) -> Iterator[Item]:
    """Each form that each leaf has, as if it stood alone under its name."""
    if isinstance(source, Arrays):
        for name in filter(names.__contains__, source.fieldnames):
            yield Item(name, Kind.ARRAY, 1, np.dtype(np.uint8), "", False, False)
        return
    with (store := source._store).lock:
        views = [view for view, _ in store.catalog.views()] + [store.static().view]
    for view in views:
        for name, (_, node) in view.leaves.items():
            if name in names:
                dtype = np.dtype(np.uint8) if node.dtype is None else node.dtype
                yield Item(name, node.kind, node.ndim, dtype, node.about, False, False)
