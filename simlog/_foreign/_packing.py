"""The CF conventions' fill values, scale and offset, decoded to the values that xarray gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError

KEYS = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


class Packing(NamedTuple):
    meant: np.dtype[Any]  # what the stored bits stand for
    dtype: np.dtype[Any]  # of the result
    fills: tuple[Any, ...]
    scale: Any
    offset: Any

    def unpack(self, stored: NDArray[Any], out: NDArray[Any], what: str) -> None:
        missing = np.isin(stored, self.fills)
        out[...] = values = stored.view(self.meant)
        if self.meant.kind in "iu" and self.meant.itemsize == 8 and self.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                rounded = (out.astype(self.meant) != values) & ~missing
            if rounded.any():
                raise InputError(
                    f"Decoding {what} would round its value {values[rounded][0]}. "
                    "Pass decode=False."
                )
        if self.fills:
            out[missing] = np.nan
        if self.scale is not None:
            out *= self.scale
        if self.offset is not None:
            out += self.offset


def packing_of(dtype: np.dtype[Any], attrs: Mapping[str, Any]) -> Packing | None:
    """`attrs` are as the library gives them, since the type of the scale is that of the result."""
    if dtype.kind not in "iuf" or not any(key in attrs for key in KEYS):
        return None
    fill, missing, scale, offset = (_numbers(attrs.get(key)) for key in KEYS[:4])
    unsigned = attrs.get("_Unsigned")
    is_unsigned = dtype.kind == "i" and isinstance(unsigned, str | bytes)
    is_unsigned = is_unsigned and unsigned in ("true", b"true")
    meant = np.dtype(dtype.str.replace("i", "u")) if is_unsigned else dtype
    # A double's fill value may have been written beside values that were rounded to single.
    with np.errstate(over="ignore"):
        fills = [dtype.type(one) if dtype.kind == "f" else one for one in (*fill, *missing)]
    fills = [one for one in fills if one == one]
    factors = [one[0] for one in (scale, offset) if len(one)]
    if not (fills or factors):
        return Packing(meant, meant, (), None, None) if is_unsigned else None
    result = np.result_type(meant, np.float32, *(one.dtype for one in factors))
    return Packing(
        meant, result, tuple(fills), *(one[0] if len(one) else None for one in (scale, offset))
    )


def _numbers(value: Any) -> NDArray[Any]:
    array = np.ravel(value)
    return array if array.dtype.kind in "iuf" else np.empty(0)
