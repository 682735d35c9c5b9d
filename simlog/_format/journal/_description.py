"""The file that holds a scene's properties."""

from collections.abc import Mapping
from typing import Any

from simlog._format.journal._locking import editing
from simlog._format.journal._names import DESCRIPTION
from simlog._model import parse_properties, properties_bytes
from simlog._storage import Storage, attempt
from simlog.errors import Malformed, damaged


def read_properties(storage: Storage) -> dict[str, Any]:
    data = storage.read(DESCRIPTION)
    try:
        return {} if data is None else parse_properties(data)
    except Malformed as error:
        file = f"{storage.path}/{DESCRIPTION}"
        message = f"Cannot read {file}: {error}. Correct the file; the frames are not affected."
        raise damaged(file, str(error), message) from None


def update_properties(storage: Storage, changes: Mapping[str, Any]) -> None:
    with attempt(f"change the properties of {storage.path}"), editing(storage):
        storage.replace(DESCRIPTION, properties_bytes({**read_properties(storage), **changes}))
