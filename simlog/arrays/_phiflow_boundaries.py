"""PhiFlow 3's boundaries as JSON data: its own `to_dict`, with the labels that that loses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from phiml import math
from phiml.math import extrapolation

from simlog.arrays import _phiflow_tensors as tensors
from simlog.errors import InputTypeError

# PhiFlow's `from_dict` is no guide here: it turns "antireflect" into ANTISYMMETRIC.
_PLAIN = {
    "periodic": extrapolation.PERIODIC,
    "zero-gradient": extrapolation.ZERO_GRADIENT,
    "symmetric": extrapolation.SYMMETRIC,
    "symmetric-gradient": extrapolation.SYMMETRIC_GRADIENT,
    "antisymmetric": extrapolation.ANTISYMMETRIC,
    "reflect": extrapolation.REFLECT,
    "antireflect": extrapolation.ANTIREFLECT,
    "none": extrapolation.NONE,
}
_NAMES = {type(boundary): name for name, boundary in _PLAIN.items()}
_SIDES = type(extrapolation.combine_sides(x=0, y=1))
_DIRECTIONS = type(extrapolation.combine_by_direction(0, 1))


def encode(boundary: Any) -> dict[str, Any]:
    cls = type(boundary)
    if cls in _NAMES:
        return {"type": _NAMES[cls]}
    if cls is extrapolation.ConstantExtrapolation and boundary.value.dtype.kind is not complex:
        value = boundary.value
        axes = tensors.describe(value.shape) if value.rank else {}
        with math.precision(64):  # A Python float would take the current precision.
            return {"type": "constant", "value": tensors.to_numpy(value).tolist(), **axes}
    if cls is _SIDES:
        return {"type": "mixed_v2", "dims": {side: encode(b) for side, b in boundary.ext.items()}}
    if cls is _DIRECTIONS:
        normal, tangential = encode(boundary.normal), encode(boundary.tangential)
        return {"type": "normal-tangential", "normal": normal, "tangential": tangential}
    if cls is extrapolation.Undefined:
        return {"type": "undefined", "derived_from": encode(boundary.derived_from)}
    raise InputTypeError(
        f"its boundary, a {cls.__name__.lstrip('_')}, is more than plain real numbers, and only a "
        "pickle could hold it. Store field.with_boundary(...) or field.values"
    )


def decode(stored: Mapping[str, Any], axes: tuple[str, ...]) -> Any:
    """`axes` label a vector that PhiFlow itself has stored without labels."""
    kind = stored["type"]
    if kind in _PLAIN:
        return _PLAIN[kind]
    if kind == "constant":
        value = stored["value"]
        if "dims" in stored:
            value = tensors.wrap(np.array(value), stored)
        elif isinstance(value, list) and len(value) == len(axes):
            value = math.wrap(np.array(value), math.channel(vector=axes))
        return extrapolation.ConstantExtrapolation(value)
    if kind == "mixed_v2":
        return _SIDES({side: decode(one, axes) for side, one in stored["dims"].items()})
    if kind == "normal-tangential":
        return _DIRECTIONS(decode(stored["normal"], axes), decode(stored["tangential"], axes))
    if kind == "undefined":
        return extrapolation.Undefined(decode(stored["derived_from"], axes))
    if kind == "unreadable":
        raise ValueError(f"its boundary is unreadable: {stored['reason']}")
    return extrapolation.from_dict(stored)
