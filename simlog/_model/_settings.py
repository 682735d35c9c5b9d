"""How a scene's leaves are to be encoded: the compression, and the error that is tolerated."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from simlog._model._numbers import whole_number
from simlog.errors import InputError, InputTypeError
from simlog.proto.scene_pb2 import Bound, Manifest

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


class Loss(NamedTuple):
    """What one array may lose: `TileLoss` in the core's tile.h."""

    bound: float  # the error allowed; 0 for none
    # Values in this range stay in it. Only missing cells lie outside.
    least: float = -math.inf
    greatest: float = math.inf

    @classmethod
    def of(cls, limit: Limit, ends: tuple[float, float] | None) -> "Loss":
        """`ends` are those of the array's finite values. Only a relative limit needs them."""
        if not isinstance(limit, Relative):
            return cls(limit)
        # Halving first keeps the range of huge values finite.
        return cls(limit.fraction * 2 * (ends[1] / 2 - ends[0] / 2) if ends else 0.0)


EXACT = Loss(0.0)


class Coding(NamedTuple):
    """The settings of one write."""

    compression: str
    tolerance: Tolerance
    keyframes: int
    losses: Mapping[str, Loss] = {}  # for the leaves that the tolerance alone does not settle


def coding_of(manifest: Manifest) -> Coding:
    keyframes = min(manifest.keyframes or 1, MOST_KEYFRAMES)
    # In another format, a tolerance only tells what the values had lost before they were copied.
    tolerance = tolerance_of(manifest) if manifest.format == "log" else None
    return Coding(manifest.compression, tolerance, keyframes)


def apply_settings(settings: Mapping[str, Any], manifest: Manifest) -> None:
    """Check those of `Coding`'s settings that are given, and put them in `manifest`."""
    if "compression" in settings:
        compression = settings["compression"]
        if compression not in COMPRESSIONS:
            raise InputError(f"compression must be one of {COMPRESSIONS}, not {compression!r}.")
        manifest.compression = compression
    if "tolerance" in settings:
        if settings["tolerance"] is not None and manifest.format != "log":
            raise InputError(
                f"The {manifest.format} format is lossless. Use format='log' for a tolerance."
            )
        before, bounds = tolerance_of(manifest), list(manifest.bounds)
        set_tolerance(manifest, settings["tolerance"])
        if before is not None and before not in tolerances_so_far(manifest):
            manifest.earlier_tolerances.add(bounds=bounds)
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
    manifest.keyframes = keyframes if keyframes > 1 else 0


def set_tolerance(manifest: Manifest, tolerance: Tolerance) -> None:
    del manifest.bounds[:]
    if tolerance is None:
        return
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
    return _tolerance_in(manifest.bounds)


def tolerances_so_far(manifest: Manifest) -> list[Tolerance]:
    """All that the scene's frames may have been written with."""
    found = [_tolerance_in(one.bounds) for one in manifest.earlier_tolerances]
    found.append(tolerance_of(manifest))
    return [tolerance for tolerance in found if tolerance is not None]


def _tolerance_in(bounds: Iterable[Bound]) -> Tolerance:
    limits: dict[str, Limit] = {}
    for bound in bounds:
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
