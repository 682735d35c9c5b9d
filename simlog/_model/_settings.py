"""How a scene's leaves are to be encoded: the compression, and the error that is tolerated."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from simlog._model._arguments import whole_number
from simlog.errors import InputError, InputTypeError
from simlog.proto.scene_pb2 import Manifest

COMPRESSIONS = ("none", "fast", "small")
MOST_KEYFRAMES = 1024


@dataclass(frozen=True)
class Relative:
    """A tolerance as a fraction of the range of a leaf's finite values, frame by frame.

    Args:
        fraction: The largest error, as a share of that range: 1e-3 keeps about three digits.
    """

    fraction: float


Limit: TypeAlias = float | Relative
Tolerance: TypeAlias = Limit | Mapping[str, Limit] | None


class Coding(NamedTuple):
    """The settings of one write."""

    compression: str
    tolerance: Tolerance
    keyframes: int


def coding_of(manifest: Manifest) -> Coding:
    keyframes = min(manifest.keyframes or 1, MOST_KEYFRAMES)
    return Coding(manifest.compression, tolerance_of(manifest), keyframes)


def apply_settings(settings: Mapping[str, Any], manifest: Manifest) -> None:
    """Check those of `Coding`'s settings that are given, and put them in `manifest`."""
    if "compression" in settings:
        compression = settings["compression"]
        if compression not in COMPRESSIONS:
            raise InputError(f"compression must be one of {COMPRESSIONS}, not {compression!r}.")
        manifest.compression = compression
    if "tolerance" in settings:
        _set_tolerance(manifest, settings["tolerance"])
    if "keyframes" in settings:
        _set_keyframes(manifest, whole_number("keyframes", settings["keyframes"], 1))


def _set_keyframes(manifest: Manifest, keyframes: int) -> None:
    if keyframes > MOST_KEYFRAMES:
        raise InputError(f"keyframes can be at most {MOST_KEYFRAMES}, and {keyframes} is more.")
    if keyframes > 1 and manifest.format != "log":
        raise InputError(
            f"The {manifest.format} format stores each frame alone. Use format='log' for "
            "keyframes, to which `simlog convert` copies a scene."
        )
    if keyframes > 1 and manifest.version < 2:
        raise InputError(
            "keyframes need format version 2, and this scene has version 1. Copy it with "
            "`simlog convert`, and go on with the copy."
        )
    manifest.keyframes = keyframes if keyframes > 1 else 0


def _set_tolerance(manifest: Manifest, tolerance: Tolerance) -> None:
    del manifest.bounds[:]
    if tolerance is None:
        return
    if manifest.format != "log":
        raise InputError(
            f"The {manifest.format} format is lossless. Use format='log' for a tolerance."
        )
    limits: Any = tolerance if isinstance(tolerance, Mapping) else {None: tolerance}
    for name, limit in limits.items():
        if isinstance(tolerance, Mapping) and not isinstance(name, str):
            raise InputTypeError(f"The keys of tolerance are leaf names, and {name!r} is not one.")
        value: Any = limit.fraction if isinstance(limit, Relative) else limit
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            raise InputTypeError(
                f"A tolerance is a number, simlog.Relative(fraction), or a dict of these by leaf "
                f"name, not {limit!r}."
            )
        if not (math.isfinite(value) and float(value) >= 0):
            raise InputError(f"A tolerance must be finite and not negative, and {value} is not.")
        manifest.bounds.add(name=name, value=float(value), relative=isinstance(limit, Relative))


def tolerance_of(manifest: Manifest) -> Tolerance:
    limits: dict[str, Limit] = {}
    for bound in manifest.bounds:
        limits[bound.name] = Relative(bound.value) if bound.relative else bound.value
        if not bound.HasField("name"):
            return limits[bound.name]
    return limits or None


def limit_for(tolerance: Tolerance, name: str) -> Limit:
    """The tolerance given for the leaf, or else for the nearest subtree that holds it."""
    if not isinstance(tolerance, Mapping):
        return tolerance or 0.0
    while name and name not in tolerance:
        name = name.rpartition(".")[0]
    return tolerance.get(name, 0.0)
