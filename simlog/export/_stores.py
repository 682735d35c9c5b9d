"""Converting to a scene: from one store or codec to another, or from another tool's arrays."""

import json
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from simlog._codec import can_lose
from simlog._format.npz import obstacles
from simlog._frames import blocks
from simlog._model import (
    STATIC,
    Limit,
    Relative,
    Source,
    Survey,
    Tolerance,
    checked_properties,
    limit_for,
    require_leaves,
    set_tolerance,
    tolerances_so_far,
)
from simlog._storage import Disk, Storage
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
    copy_mark_and_index,
    copy_named_files,
    copy_side_files,
    damage_in,
    file_names,
    has_withdrawn,
    inherit_from,
    manifest_bytes,
    new_manifest,
    note_positions,
    note_recoded,
    open_store,
    positions_in,
    store_first,
)
from simlog.errors import CorruptSceneError
from simlog.export._target import Advance, FolderTarget, Plan
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Run, Scene, source_of, storage_of, store_of


class StoresTarget(FolderTarget):
    title = "The npz store"  # The log holds everything.

    def _manifest(self, source: Run) -> Manifest:
        """What the options leave open is as in a source that is a scene."""
        options, scene = self.options, source if isinstance(source, Scene) else None
        keeps_keyframes = options.format in (None, "log")
        manifest = new_manifest(
            options.format or (scene.format if scene else "log"),
            source_of(source).time_units(),
            compression=options.compression or (scene.compression if scene else "fast"),
            tolerance=options.tolerance,
            keyframes=options.keyframes or (scene.keyframes if scene and keeps_keyframes else 1),
        )
        if scene:
            inherit_from(manifest, store_of(scene))
        return manifest

    def examine(self, plan: Plan) -> None:
        format = self._manifest(plan.source).format
        if isinstance(self.options.tolerance, Mapping):
            require_leaves(self.options.tolerance, plan.leaves, plan.source.path, "tolerance")
        if format != "log":
            leaves = Survey(source_of(plan.source).only(_names(plan))).leaves
            nodes = [node for name in plan.leaves if name in leaves for node in leaves[name].nodes]
            plan.obstacles |= obstacles(nodes, format)
        if folder := source_of(plan.source).folder:
            saved = plan.details = checkpoints_in(folder)
            # A run that resumed from a later one would go on after a gap.
            if plan.frames[-1:] != plan.source.frames[-1:]:
                plan.details = [one for one in saved if one.frame <= plan.frames[-1]]
            if later := [str(one.frame) for one in saved if one not in plan.details]:
                plan.notes.append(
                    f"Left out the checkpoints of {plan.source.path} that come after the last "
                    f"frame taken: at {', '.join(later)}."
                )

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> None:
        if not isinstance(plan.source, Scene):
            source = source_of(plan.source).only(_names(plan))
            self._copy_frames(
                source, plan, directory, advance, checked_properties(source.properties())
            )
            return
        moved = self._copy_scene(plan.source, plan, directory, advance)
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

    def _copy_scene(
        self, scene: Scene, plan: Plan, directory: Disk, advance: Advance
    ) -> Positions | None:
        """Returns the checkpoints' places in the copy, unless the frames were coded anew."""
        store = store_of(scene)  # In it, each frame has its own units and order of axes.
        if self._changes_nothing(scene, plan):
            return self._copy_bytes(store, directory, advance)
        # The file of properties is copied as it is, with the other side files.
        copy = self._copy_frames(store, plan, directory, advance, {})
        # A run that is resumed goes on with its tolerance.
        total = _total_tolerance(scene, _names(plan), self.options.tolerance)
        copy.edit_manifest(lambda manifest: set_tolerance(manifest, total))
        copy_side_files(store, directory)
        return None

    def _copy_frames(
        self,
        source: Source,
        plan: Plan,
        directory: Disk,
        advance: Advance,
        properties: Mapping[str, Any],
    ) -> Store:
        names = _names(plan)
        with Copy(source, directory, self._manifest(plan.source), properties) as copy:
            copy.static(names)
            copy.frames(plan.frames, names, advance=advance)
            copy.annotations(without=Survey(source).leaves.keys() - names)
        return copy.store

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
        is_rewritten = has_withdrawn(source) or source.catalog.version < VERSION
        directory.make_folder("store")
        if is_rewritten:  # The room of rewound and replaced frames stays behind.
            moved = copy_log(source, directory, advance)
            copy_side_files(source, directory)
        else:
            moved = positions_in(source)
            self._copy_files(source.storage, directory)
        manifest = Manifest()
        manifest.CopyFrom(source.manifest)
        manifest.identity, manifest.version = new_manifest("log").identity, VERSION
        inherit_from(manifest, source)
        manifest.listed = False
        if manifest.annotation_pages:
            manifest.annotations, manifest.annotation_pages = json.dumps(source.declared()), 0
        directory.write(MANIFEST, [manifest_bytes(manifest)])
        copy_mark_and_index(directory, directory)
        if is_rewritten:  # Each byte was checked as it was copied.
            return moved
        # Damage must stop the conversion. Reading the copy saves a second download.
        checked = open_store(directory, None) if source.storage.request_bytes else source
        survey = Survey(checked)
        list(blocks(checked, [STATIC], survey.static.leaves))
        for block in blocks(checked, checked.frames(), survey.leaves.keys() - survey.static.leaves):
            advance(len(block.frames))
        return moved

    def _copy_files(self, storage: Storage, directory: Disk) -> None:
        """All but the manifest and the checkpoints."""
        for group in store_first(file_names(storage)):
            names = [n for n in group if n != MANIFEST and not n.startswith(f"{CHECKPOINTS}/")]
            if isinstance(storage, Disk) and self.options.to_url:
                for name in names:  # An upload needs no room for a second copy.
                    directory.make_folder(os.path.dirname(name))
                    directory.refer(f"{storage.path}/{name}", name)
            else:
                copy_named_files(storage, names, directory)


def _names(plan: Plan) -> set[str]:
    return set(plan.leaves) - plan.obstacles.keys()


def _total_tolerance(source: Scene, names: Collection[str], added: Tolerance) -> Tolerance:
    """How far these leaves may be from the values first written, once `added` is applied."""
    before = tolerances_so_far(store_of(source).manifest)
    if not before or (len(before) == 1 and added is None):
        return before[0] if before else added
    survey = Survey(store_of(source))
    totals: dict[str, Limit] = {}
    for name, leaf in survey.leaves.items():
        is_float = any(
            node.ndim and node.dtype is not None and can_lose(node.dtype) for node in leaf.nodes
        )
        if name not in names or leaf.static or not is_float:
            continue
        earlier, own = [limit_for(one, name) for one in before], limit_for(added, name)
        if name in survey.said.services:  # To name it would make later writes of it lossy.
            if not _is_lossy(source, name, survey.typical_frame(name)):
                earlier = []
            if not (isinstance(added, Mapping) and name in added):
                own = 0.0
        if total := _sum(source, name, [one for one in earlier if one], own):
            totals[name] = total
    is_scene_wide = not any(isinstance(one, Mapping) for one in (*before, added))
    if is_scene_wide and len(set(totals.values())) == 1:
        return next(iter(totals.values()))
    return totals or added


def _is_lossy(source: Scene, name: str, frame: int) -> bool:
    return store_of(source).describe([frame], [name], sizes=True)[0][0].is_lossy


def _sum(source: Scene, name: str, earlier: list[Limit], own: Limit) -> Limit:
    """`own` plus the largest of the limits that some of the leaf's frames may have had."""
    if not earlier:
        return own
    fraction = max((one.fraction for one in earlier if isinstance(one, Relative)), default=0.0)
    absolute = max((one for one in earlier if not isinstance(one, Relative)), default=0.0)
    own_fraction, own_absolute = (own.fraction, 0.0) if isinstance(own, Relative) else (0.0, own)
    # The first loss may have moved both ends of the range, in either direction.
    if not (absolute or own_absolute):
        return Relative(fraction + own_fraction * (1 + 2 * fraction))
    if not (fraction or own_fraction):
        return absolute + own_absolute
    ranges = source.ranges(name)
    width = float(np.nan_to_num(ranges.max.astype(float) - ranges.min).max(initial=0))
    first = max(absolute, fraction * width / max(1 - 2 * fraction, 0.01))
    return first + own_absolute + own_fraction * (width + 2 * first)
