"""The xarray engine. xarray imports this module whichever engine is used, so it loads little."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import xarray
from xarray.backends import BackendEntrypoint


class SimlogBackend(BackendEntrypoint):
    """`xarray.open_dataset(scene, engine="simlog")`, and `open_datatree` for a directory."""

    description = "Open simlog and PhiFlow scenes"
    supports_groups = True

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        from simlog._storage import Disk
        from simlog._store import FOLDED, MANIFEST

        return any(map(Disk(os.fsdecode(filename_or_obj)).exists, (MANIFEST, FOLDED)))

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        format: str | None = None,
        shapes: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        mask_and_scale: Any = None,
        decode_times: Any = None,
        decode_timedelta: Any = None,
        decode_coords: Any = None,
        concat_characters: Any = None,
        use_cftime: Any = None,
    ) -> xarray.Dataset:
        """A scene has no packed values, characters or lists of coordinates for xarray to decode."""
        from simlog.export._xarray_dataset import dataset
        from simlog.scene import Scene

        scene = filename_or_obj
        if not isinstance(scene, Scene):
            scene = Scene.at(scene, format=format, storage_options=storage_options)
        times = {"decode_times": decode_times, "decode_timedelta": decode_timedelta}
        return dataset(scene, drop_variables or (), shapes, times | {"use_cftime": use_cftime})

    def open_groups_as_dict(
        self, filename_or_obj: Any, *, drop_variables: Any = None, **options: Any
    ) -> dict[str, xarray.Dataset]:
        from simlog.scene import Scene

        scenes = Scene.list(filename_or_obj, storage_options=options.get("storage_options"))
        paths = {f"/{os.path.basename(scene.path)}": os.fspath(scene) for scene in scenes}
        return {"/": xarray.Dataset()} | {
            name: self.open_dataset(path, drop_variables=drop_variables, **options)
            for name, path in (paths or {"/": filename_or_obj}).items()
        }

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xarray.DataTree:
        return xarray.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))
