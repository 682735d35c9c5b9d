"""What `annotate` was told. It lies in the manifest, and what would make that long, in pages."""

import contextlib
import json
from typing import Any

from simlog import records
from simlog._format.journal._manifest import VERSION, lost
from simlog._format.journal._names import ANNOTATIONS
from simlog._storage import Storage, disk_of
from simlog.errors import Malformed
from simlog.proto.scene_pb2 import Manifest

Declared = dict[str, dict[str, Any]]

_PAGE_BYTES = 4096


class Annotations:
    """Pages never change, so each is read once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._paged: tuple[int, Declared] = 0, {}  # so many pages, and what they hold

    def declared(self, manifest: Manifest) -> Declared:
        """By leaf. The values are shared, and must not be changed."""
        return self._in_pages(manifest) | self._parsed(manifest.annotations or "{}")

    def add(self, name: str, values: dict[str, Any], manifest: Manifest) -> None:
        """The caller holds the lock for edits, and then stores `manifest`."""
        recent = self._parsed(manifest.annotations or "{}")
        recent[name] = recent.get(name, self._in_pages(manifest).get(name, {})) | values
        manifest.annotations = json.dumps(recent)
        if len(manifest.annotations) > _PAGE_BYTES:
            disk_of(self._storage).make_folder(ANNOTATIONS)
            page = records.frame(manifest.annotations.encode()) * 2
            self._storage.replace(_page_name(manifest.annotation_pages), page)
            self._storage.sync("store")
            manifest.annotations, manifest.annotation_pages = "", manifest.annotation_pages + 1
            manifest.version = VERSION  # An older reader would miss the pages.

    def _in_pages(self, manifest: Manifest) -> Declared:
        count, known = self._paged
        if count != manifest.annotation_pages:
            count, known = (count, dict(known)) if count < manifest.annotation_pages else (0, {})
            for number in range(count, manifest.annotation_pages):
                known |= self._page(number)
            self._paged = manifest.annotation_pages, known
        return known

    def _page(self, number: int) -> Declared:
        data = self._storage.read(_page_name(number)) or b""
        for offset in (0, len(data) // 2):
            with contextlib.suppress(Malformed):
                return self._parsed(bytes(records.unframe(data, offset)))
        raise lost(self._storage, _page_name(number))

    def _parsed(self, text: str | bytes) -> Declared:
        try:
            return {name: dict(values.items()) for name, values in json.loads(text).items()}
        except (ValueError, AttributeError, RecursionError):
            raise lost(self._storage) from None


def _page_name(number: int) -> str:
    return f"{ANNOTATIONS}/{number:06d}"
