"""Converting to a scene: from one store or codec to another, or from another tool's arrays."""

import json
import os
from collections.abc import Mapping

from simlog._foreign import Arrays
from simlog._format.npz import obstacles
from simlog._model import STATIC, Source, Survey, checked_properties, require_leaves, set_tolerance
from simlog._storage import Disk
from simlog._store import (
    CHECKPOINTS,
    MANIFEST,
    VERSION,
    Copy,
    Positions,
    Store,
    checkpoints_in,
    copy_checkpoints,
    copy_log,
    copy_named_files,
    copy_side_files,
    damage_in,
    file_names,
    has_withdrawn,
    inherit_listing,
    manifest_bytes,
    new_manifest,
    note_positions,
    note_recoded,
    open_store,
    positions_in,
    store_first,
)
from simlog.errors import CorruptSceneError
from simlog.export._bounds import total_tolerance
from simlog.export._target import Advance, Plan, Target
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Run, Scene, source_of, storage_of, store_of


class StoreTarget(Target):
    title = "The npz store"  # The log holds everything.

    def _manifest(self, source: Run) -> Manifest:
        options = self.options
        format, compression, keyframes = "log", "fast", 1
        if isinstance(source, Scene):
            format, compression = source.format, source.compression
            keyframes = source.keyframes if options.format in (None, "log") else 1
        manifest = new_manifest(
            options.format or format,
            source_of(source).time_units(),
            compression=options.compression or compression,
            tolerance=options.tolerance,
            keyframes=options.keyframes or keyframes,
        )
        if isinstance(source, Scene):
            inherit_listing(manifest, store_of(source))
        return manifest

    def examine(self, plan: Plan) -> None:
        format = self._manifest(plan.source).format
        if isinstance(self.options.tolerance, Mapping):
            require_leaves(self.options.tolerance, plan.leaves, plan.source.path, "tolerance")
        if format != "log":
            leaves = Survey(_source(plan)).leaves
            nodes = [node for name in plan.leaves if name in leaves for node in leaves[name].nodes]
            plan.obstacles |= obstacles(nodes, format)
        if isinstance(plan.source, Scene):
            saved = plan.details = checkpoints_in(storage_of(plan.source))
            # A run that resumed from a later one would go on after a gap.
            if plan.frames[-1:] != plan.source.frames[-1:]:
                plan.details = [one for one in saved if one.frame <= plan.frames[-1]]
            if later := [str(one.frame) for one in saved if one not in plan.details]:
                plan.notes.append(
                    f"Left out the checkpoints of {plan.source.path} that come after the last "
                    f"frame taken: at {', '.join(later)}."
                )

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> None:
        moved = self._write_frames(plan, directory, advance)
        if not isinstance(plan.source, Scene):
            return
        copy_checkpoints(storage_of(plan.source), plan.details, directory)
        if moved is None:
            note_recoded(store_of(plan.source), open_store(directory, None))
        else:
            note_positions(directory, moved)
        for saved in checkpoints_in(directory):
            if damage := damage_in(directory, saved):
                raise CorruptSceneError(
                    f"The checkpoint at frame {saved.frame} of {plan.source.path} is damaged: "
                    f"{damage[0].reason}. `simlog repair` copies what is sound."
                )

    def _write_frames(self, plan: Plan, directory: Disk, advance: Advance) -> Positions | None:
        """Returns the checkpoints' places in the copy, unless the frames were coded anew."""
        source, names = _source(plan), set(plan.leaves) - plan.obstacles.keys()
        if isinstance(source, Store) and self._changes_nothing(plan.source, plan):
            return self._copy_bytes(source, directory, advance)
        with source.held():
            # A scene's own file of them is copied as it is.
            properties = (
                {} if isinstance(source, Store) else checked_properties(source.properties())
            )
            with Copy(source, directory, self._manifest(plan.source), properties) as copy:
                copy.static(names)
                copy.frames(plan.frames, names, advance=advance)
                copy.annotations(without=Survey(source).leaves.keys() - names)
        if isinstance(plan.source, Scene):  # A run that is resumed goes on with it, too.
            total = total_tolerance(plan.source, names, self.options.tolerance)
            copy.store.edit_manifest(lambda manifest: set_tolerance(manifest, total))
        if isinstance(source, Store):
            copy_side_files(source, directory)
        return None

    def _changes_nothing(self, source: Run, plan: Plan) -> bool:
        options = self.options
        return (
            source.format == (options.format or "log") == "log"
            and options.compression is None
            and options.tolerance is None
            and options.keyframes is None
            and (plan.frames, plan.leaves) == (source.frames, source.fieldnames)
        )

    def _copy_bytes(self, source: Store, directory: Disk, advance: Advance) -> Positions:
        """A lossy scene would grow if it were decoded, or lose more if it were encoded again."""
        storage = source.storage
        is_rewritten = has_withdrawn(source) or source.catalog.version < VERSION
        directory.make_folder("store")
        # The room of rewound and replaced frames stays behind.
        moved = copy_log(source, directory, advance) if is_rewritten else positions_in(source)
        if is_rewritten:
            copy_side_files(source, directory)
        for group in () if is_rewritten else store_first(file_names(storage)):
            names = [n for n in group if n != MANIFEST and not n.startswith(f"{CHECKPOINTS}/")]
            if not (isinstance(storage, Disk) and self.options.to_url):
                copy_named_files(storage, names, directory)
                continue
            for name in names:  # An upload needs no room for a second copy.
                directory.make_folder(os.path.dirname(name))
                directory.refer(f"{storage.path}/{name}", name)
        manifest = Manifest()
        manifest.CopyFrom(source.manifest)
        manifest.identity, manifest.version = new_manifest("log").identity, VERSION
        inherit_listing(manifest, source)
        manifest.listed = False
        if manifest.annotation_pages:
            manifest.annotations, manifest.annotation_pages = json.dumps(source.declared()), 0
        directory.write(MANIFEST, [manifest_bytes(manifest)])
        if is_rewritten:  # Each byte was checked as it was copied.
            return moved
        # Damage must stop the conversion. Reading the copy saves a second download.
        checked = open_store(directory, None) if storage.request_bytes else source
        for frame in (STATIC, *checked.frames().tolist()):
            view = checked.view(frame)
            checked.leaves(
                frame, [n for n in view.leaves if frame == STATIC or n not in view.static_names]
            )
            advance(frame != STATIC)
        return moved


def _source(plan: Plan) -> Source:
    if isinstance(plan.source, Scene):
        return store_of(plan.source)  # Each frame keeps its own units and order of axes.
    source = source_of(plan.source)
    if isinstance(source, Arrays):
        return source.only(set(plan.leaves) - plan.obstacles.keys())
    return source
