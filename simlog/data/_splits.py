"""Which part of a split each scene goes to. Seeded splits must never change."""

import collections
import contextlib
import hashlib
import heapq
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import few_frames
from simlog.data._order import permute
from simlog.data._windows import current_source, property_of, sample_of
from simlog.errors import InputError, InputTypeError, SimlogError, warn
from simlog.scene import Run, canonical, for_each

_TELLING_VALUES = 8


def originals(scenes: Sequence[Run]) -> list[int]:
    """For each scene, the position of the first of which it is a copy, or else its own.

    A copy has the place, the identity or the values of its original, or its origin and properties.
    """
    glances = list(for_each(_glance, scenes))
    counts = collections.Counter(outline for _, outline in glances)
    alike = [n for n, (_, outline) in enumerate(glances) if outline and counts[outline] > 1]
    digests = dict(zip(alike, for_each(_digest, [scenes[n] for n in alike]), strict=True))
    firsts: dict[object, int] = {}
    found = []
    for n, (known, outline) in enumerate(glances):
        values = digests.get(n) and (outline, digests[n])
        marks = list(filter(None, [canonical(scenes[n]), *known, values]))
        found.append(min(firsts.get(mark, n) for mark in marks))
        firsts |= {mark: found[-1] for mark in marks if mark not in firsts}
    return found


def _glance(scene: Run) -> tuple[list[object], bytes]:
    """The marks that its copies have too, and an outline that tells most scenes apart."""
    with contextlib.suppress(SimlogError):  # Its damage is for whoever reads it to report.
        source = current_source(scene)
        properties = json.dumps(source.properties(), sort_keys=True, default=str)
        marks = [source.identity, source.origin and (source.origin, properties)]
        if not len(frames := source.frames()):
            return marks, b""
        sample = bytes(sorted(sample_of(source, int(frames[-1]))))  # Its axes may be in any order.
        return marks, hashlib.sha256(b"%d " % len(frames) + sample).digest()
    return [], b""


def _digest(scene: Run) -> bytes:
    """Of a few frames. Empty if they hold so few fractions that other runs may share them."""
    source, digest, fractions = current_source(scene), hashlib.sha256(), 0
    for frame in few_frames(source.frames()):
        view = source.view(frame)
        for leaf in source.leaves(frame, sorted(view.leaves.keys() - view.static_names)).values():
            if leaf.form.is_numeric:
                digest.update(b"".join(sorted(_profiles(leaf.array))))
            if leaf.form.dtype.kind in "fc":
                some = leaf.array[leaf.array != leaf.array.round()][:: leaf.array.size // 999 + 1]
                fractions = max(fractions, len(np.unique(some)))
    return digest.digest() if fractions >= _TELLING_VALUES else b""


def _profiles(array: NDArray[Any]) -> Iterator[bytes]:
    """Along each axis, the sums of the planes' bytes. An export may have reordered the axes."""
    parts = np.frombuffer(array.tobytes(), np.uint8).reshape(*array.shape or [1], array.itemsize)
    for axis in range(parts.ndim - 1):
        yield parts.sum(tuple(n for n in range(parts.ndim - 1) if n != axis), np.uint32).tobytes()


def values_of(scenes: Sequence[Run], names: Any, option: str) -> list[str] | None:
    """For each scene, text that is the same where these properties are equal."""
    if names is None:
        return None
    listed = list(names) if isinstance(names, list | tuple) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise InputTypeError(f"{option} takes a property's name, or a list of them, not {names!r}.")

    def text(scene: Run) -> str:
        properties = scene.properties
        values = {name: property_of(scene, properties, name) for name in listed}
        return json.dumps(json.loads(json.dumps(values), parse_float=_number), sort_keys=True)

    return list(for_each(text, scenes))


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def parts_of(
    count: int,
    fractions: Sequence[float],
    seed: int,
    groups: list[str] | None,
    strata: list[str] | None,
) -> list[int]:
    """For each of `count` different scenes, the position of its fraction."""
    if groups is None:
        parts = [0] * count
        members: dict[str, list[int]] = {} if strata else {"": list(range(count))}
        for scene, stratum in enumerate(strata or ()):
            members.setdefault(stratum, []).append(scene)
        for stratum, scenes in members.items():
            ranks = permute(np.arange(len(scenes)), len(scenes), f"seed {seed} split{stratum}")
            sizes = _shares(len(scenes), fractions, stratum)
            drawn = np.repeat(np.arange(len(fractions)), sizes)[ranks]
            for scene, part in zip(scenes, drawn.tolist(), strict=True):
                parts[scene] = part
        return parts
    part_of: dict[str, int] = {}
    dealers = {one: _dealt(fractions, f"seed {seed} {one}") for one in strata or ()}
    for scene, group in enumerate(groups):
        if group not in part_of and strata:
            part_of[group] = next(dealers[strata[scene]])
        elif group not in part_of:
            point = _uniform(f"seed {seed} {group}") * math.fsum(fractions)
            part_of[group] = sum(edge <= point for edge in itertools.accumulate(fractions[:-1]))
    parts = [part_of[group] for group in groups]
    _warn_of_gaps(parts, fractions, len(part_of), strata or [""] * count)
    return parts


def _uniform(key: str) -> float:
    return int.from_bytes(hashlib.sha512(key.encode()).digest()[:6]) / 2**48


def _dealt(fractions: Sequence[float], key: str) -> Iterator[int]:
    """Parts without end. Each comes once at the start, and then as its fraction has it due."""

    def turns(part: int) -> Iterator[tuple[float, int]]:
        yield _uniform(f"{key} {part}") - 1, part
        for turn in itertools.count(1):
            yield (turn + _uniform(f"{key} {part} {turn}")) / fractions[part], part

    wanted = [turns(part) for part, fraction in enumerate(fractions) if fraction]
    return (part for _, part in heapq.merge(*wanted))


def _with(stratum: str) -> str:
    return f" with {stratum}" if stratum else ""


def _warn_of_gaps(
    parts: list[int], fractions: Sequence[float], groups: int, strata: list[str]
) -> None:
    filled = set(zip(strata, parts, strict=True))
    for stratum, part in itertools.product(dict.fromkeys(strata), range(len(fractions))):
        if fractions[part] and (stratum, part) not in filled:
            warn(
                f"Part {part} of the split, for the fraction {fractions[part]}, has no scene"
                f"{_with(stratum)}. `by` gives {groups} groups, and their "
                "sides are drawn so that more scenes would not change them. Try another seed, or "
                "record more groups."
            )
            return


def _shares(total: int, fractions: Sequence[float], stratum: str) -> list[int]:
    """Whole numbers near the fractions of `total`, and at least 1 for a fraction above 0."""
    sizes = [int(fraction > 0) for fraction in fractions]
    if sum(sizes) > total:
        raise InputError(
            f"A split into {sum(sizes)} parts takes as many different scenes, and the dataset has "
            f"{total}{_with(stratum)}. A scene is never divided, so record "
            "more of them."
        )
    for _ in range(total - sum(sizes)):
        sizes[max(range(len(sizes)), key=lambda n: fractions[n] * total - sizes[n])] += 1
    return sizes
