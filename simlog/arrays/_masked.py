"""NumPy's masked arrays."""

from typing import Any

import numpy as np

from simlog.arrays import Encoded

DIVISIBLE = True

shown = None


def handles(cls: type) -> bool:
    return issubclass(cls, np.ma.MaskedArray)


def encode(value: Any) -> Encoded:
    mask = np.ma.getmask(value)
    if mask is np.ma.nomask:
        mask = np.broadcast_to(np.zeros((), np.ma.make_mask_descr(value.dtype)), value.shape)
    data = Encoded(value.data, {"hard_mask": True} if value.hardmask else {})
    # Asking an array for its fill value sets one, and `masked` itself cannot be changed.
    fill = np.ma.default_fill_value(value) if value is np.ma.masked else value.view().fill_value
    return Encoded({"data": data, "mask": mask, "fill_value": fill})


def decode(template: Any, stored: Encoded) -> Any:
    data, mask, fill = (stored.content[part] for part in ("data", "mask", "fill_value"))
    is_hard = isinstance(data, Encoded)
    array = np.ma.MaskedArray(data.content if is_hard else data, mask, hard_mask=is_hard)
    if template is np.ma.masked and array.shape == () and mask:
        return template
    if fill != array.view().fill_value:  # The default need not fit the dtype, and cannot be set.
        array.fill_value = fill
    return array
