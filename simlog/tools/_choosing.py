"""Which leaves `render` draws, and with which of its options."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from simlog import _picture
from simlog._model import Survey, covers
from simlog.errors import InputError, MissingDataError, suggest
from simlog.scene import Run, source_of
from simlog.tools._options import refusal, require_named
from simlog.tools._report import Notice, warn
from simlog.tools._subjects import Origin, Subject, subject_of

_MOST_CHOSEN = 6


class NotDrawn(Notice):
    """Some leaves were left out of a picture."""


def _given(values: Mapping[str, Any], name: str) -> Any:
    """The value for the leaf, or else for the nearest subtree that holds it, or for all."""
    keys = [key for key in values if not key or covers([key], name)]
    return values[max(keys, key=len)] if keys else None


def choose_subjects(
    scene: Run,
    roots: Sequence[str],
    by_leaf: dict[str, Any],
    cuts: dict[str, int],
    truth: Origin | None,
) -> list[Subject]:
    origin = Origin(Survey(source_of(scene)))
    surveys = [one.survey for one in (truth, origin) if one]
    common, wholes = (
        {*surveys[0].leaves, *_picture.wholes(surveys[0]).values()},
        _picture.wholes(origin.survey),
    )
    names = dict.fromkeys(
        name for name in (*origin.survey.leaves, *wholes.values()) if name in common
    )
    # A whole stands for its leaves, unless an option names one of those.
    apart = {wholes.get(name) for values in by_leaf.values() for name in values}
    wholes = {leaf: one for leaf, one in wholes.items() if one in common and one not in apart}
    usual = dict.fromkeys(wholes.get(name, name) for name in origin.survey.leaves)
    where = f" in common with {truth.survey.source.path}" if truth else ""
    parts = {
        f"{name}.{label}": (name, label)
        for survey in surveys
        for name in names
        for label in survey.annotation(survey.said.main_leaf(name) or name).components
    }
    for root in roots:
        if not any(covers([root], name) for name in names) and root not in parts:
            raise MissingDataError(
                f"{scene.path} has no leaf {root!r}{where}.{suggest(root, names)}"
            )
    errors = [f"{name}.error" for name in (*names, *parts) if truth]
    for keyword, values in by_leaf.items():
        require_named(keyword, filter(None, values), [*names, *parts, *errors], scene.path + where)

    def subject(name: str) -> Subject:
        dims = _given(by_leaf["dims"], name)
        ours = origin if dims is None else Origin(origin.survey.with_dims(name, dims))
        found = subject_of(name, ours, truth, cuts)
        if truth and found.is_bare:
            raise InputError(f"{name!r} is part of a mesh. Name a field on it, to compare that.")
        return found

    chosen: dict[tuple[str, str | None], Subject] = {}
    for root in roots or [""]:
        if root in names or root in parts:
            name, label = (root, None) if root in names else parts[root]
            best = [subject(name)]
        else:
            drawable, label = [], None
            for name in filter(names.__contains__, usual):
                # Only a named leaf must be drawable.
                with contextlib.suppress(InputError, MissingDataError):
                    drawable += [subject(name)] if not root or covers([root], name) else []
            if not drawable:
                below = f"below {root!r} in" if root else "of"
                raise InputError(
                    f"No leaf {below} {scene.path}{where} can be drawn. Name one, to see why."
                )
            best = _best(drawable)
        for one in best:
            every: list[Any] = one.channels or [None]
            if label is not None and label not in every:
                raise refusal(f"{root!r} is no channel. Choose a component with ", "slice=", ".")
            chosen |= {(one.name, channel): one for channel in ([label] if label else every)}
    known = [dim.lower() for one in chosen.values() for dim in one.leaf.dims]
    for axis in cuts.keys() - {dim.lower() for one in chosen.values() for dim in one.cuts}:
        hint = suggest(axis, known)
        raise refusal("", "slice", f" names {axis!r}, which is no axis of what is drawn.{hint}")
    return [
        found for (_, channel), one in chosen.items() for found in _roles(one, channel, by_leaf)
    ]


def _roles(subject: Subject, channel: str | None, by_leaf: dict[str, Any]) -> list[Subject]:
    """One channel of a leaf with its options; in a comparison, three times."""
    name = subject.name if channel is None else f"{subject.name}.{channel}"
    options = {key: _given(values, name) for key, values in by_leaf.items() if key != "dims"}
    own = dataclasses.replace(subject, channel=channel, slices={}, **options)
    if subject.truth is None:
        return [own]
    options = {key: by_leaf[key].get(f"{name}.error") for key in ("limits", "colormap")}
    options["log"] = _given(by_leaf["log"], f"{name}.error")
    roles: list[Any] = [{"role": "prediction"}, {"role": "truth"}, {"role": "error", **options}]
    return [dataclasses.replace(own, **role) for role in roles]


def _best(subjects: list[Subject]) -> list[Subject]:
    """Those of the best kind that the run has, in the run's order."""
    # A mesh is seen in its fields. If it has none, one of its two leaves does for both.
    on_mesh = {one.leaf.mesh: one for one in sorted(subjects, key=lambda one: not one.is_bare)}
    subjects = [one for one in subjects if not one.is_bare or on_mesh[one.leaf.mesh] is one]
    merits = {one: _picture.merit(one.origin.survey, one.leaf, one.kind) for one in subjects}
    ranked = sorted(subjects, key=merits.__getitem__, reverse=True)[:_MOST_CHOSEN]
    best = [one for one in subjects if one in ranked and merits[one] >= int(merits[ranked[0]])]
    others = [
        repr(one.name)
        for one in subjects
        if one not in best and one.leaf.purpose in ("values", "mesh")
    ]
    if others:
        more = f" and {len(others) - 8} more" if len(others) > 8 else ""
        warn(f"not drawn unless you name them: {', '.join(others[:8])}{more}", NotDrawn)
    return best
