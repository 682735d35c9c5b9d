"""SciPy's sparse arrays and matrices. The entries keep their order, and so sums their bits."""

from typing import Any

import numpy as np
from scipy import sparse

from simlog.arrays import Encoded

_PARTS = {
    **dict.fromkeys(("csr", "csc", "bsr"), ("data", "indices", "indptr")),
    "coo": ("data", "coords"),
    "dia": ("data", "offsets"),
}

shown = None


def handles(cls: type) -> bool:
    return issubclass(cls, (sparse.sparray, sparse.spmatrix))


def examples() -> list[Any]:
    names = [f"{one}_{kind}" for one in (*_PARTS, "lil", "dok") for kind in ("array", "matrix")]
    return [getattr(sparse, name)((1, 1)) for name in names]


def encode(value: Any) -> Encoded:
    if value.format not in _PARTS:
        value = value.tocoo()
    parts = {part: getattr(value, part) for part in _PARTS[value.format]}
    return Encoded({"format": value.format, "shape": np.array(value.shape, np.int64), **parts})


def decode(template: Any, stored: Encoded) -> Any:
    content = stored.content
    if template.format == "dok" and "format" not in content:  # It was stored as the dict it is.
        result = type(template)(template.shape, dtype=template.dtype)
        for place, entry in content.items():
            result[place] = entry
        return result
    parts = tuple(content[part] for part in _PARTS[content["format"]])
    array = getattr(sparse, f"{content['format']}_array")(parts, tuple(content["shape"].tolist()))
    if hasattr(array, "check_format"):  # SciPy's loops trust the indices.
        array.check_format(full_check=True)
    return type(template)(array)
