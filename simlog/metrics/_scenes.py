"""The scores of one scene against another, leaf by leaf and time by time."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import Opener
from simlog._frames import Block, pair_frames, paired_blocks
from simlog._model import (
    NUMERIC,
    Survey,
    covers,
    is_numeric,
    leaf_names,
    require_leaves,
    statistics_components,
)
from simlog._storage import PathLike
from simlog.data import pooled_channels, pooling
from simlog.errors import InputError, InputTypeError, warn
from simlog.metrics._scores import EPS, correlation, mse, nrmse, vrmse
from simlog.scene import Run, source_of

_SCORES = ("mse", "nrmse", "vrmse", "correlation")


def evaluate(
    prediction: Run | PathLike,
    truth: Run | PathLike,
    names: str | Iterable[str] | None = None,
    *,
    eps: float = EPS,
) -> dict[str, dict[str, NDArray[Any]]]:
    """Score a rollout. Frames are matched by their times, or by number if either scene has none.

    As in The Well, each component is scored by itself, and their scores are averaged.

    Args:
        prediction: A scene, a member of a dataset, or the path of either.
        truth: The same. It may have more frames and leaves.
        names: Leaves or subtrees. By default, the numbers that both have, except static ones.
        eps: As for `nrmse` and `vrmse`.

    Returns:
        By leaf, a dict of arrays with an entry for each matched frame: "time", "frame" (the
        prediction's), "mse", "nrmse", "vrmse" and "correlation". `pandas.DataFrame` takes one.

    Raises:
        MissingDataError: A scene lacks one of `names`.
        InputError: No frames or leaves match, or a leaf differs in its shape or its axes.

    Example:
        >>> runs = simlog.Dataset.open({"u": np.arange(12.0).reshape(2, 2, 3)}, scene_axis=0)
        >>> evaluate(runs[0], runs[1])["u"]["mse"]
        array([36., 36.])
    """
    runs = _runs(prediction, truth)
    ours, theirs = (Survey(source_of(run)) for run in runs)
    frames, partners, times = _matched(ours, theirs)
    scores = {}
    for name in _chosen(ours, theirs, names):
        both = np.isin(frames, ours.frames_with([name]))
        both &= np.isin(partners, theirs.frames_with([name]))
        if not both.any():
            raise InputError(f"{runs[0].path} and {runs[1].path} never have {name!r} at one time.")
        found = _scored(runs, (ours, theirs), name, frames[both], partners[both], eps)
        scores[name] = {"time": times[both], "frame": frames[both], **found}
    return scores


def _runs(prediction: Any, truth: Any) -> tuple[Run, Run]:
    for given in (prediction, truth):
        if not isinstance(given, Run | str | os.PathLike):
            raise InputTypeError(
                f"evaluate takes two scenes or their paths, not a {type(given).__name__}. For "
                "arrays, use mse, nrmse, vrmse or correlation."
            )
    ours, theirs = Opener().one_of_each(prediction, truth)
    return ours, theirs


def _matched(ours: Survey, theirs: Survey) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The prediction's frames that the truth has too, the truth's, and their times."""
    a, b = ours.source, theirs.source
    pairing = pair_frames(a, b)
    what = "time" if pairing.by == "time" else "frame number"
    if not len(pairing.frames):
        raise InputError(f"{a.path} and {b.path} have no {what} in common, so nothing is scored.")
    if len(alone := np.setdiff1d(a.frames(), pairing.frames)):
        warn(
            f"{len(alone)} of the {len(a.frames())} frames of {a.path} are not scored, as {b.path} "
            f"lacks their {what}. The first is frame {alone[0]}."
        )
    return pairing.frames, pairing.partners, pairing.times


def _has_numbers(survey: Survey, name: str) -> bool:
    survey.look(survey.frames_with([name])[:1], [name])
    return all(
        form.kind in NUMERIC and is_numeric(form.dtype) for form in survey.leaves[name].forms
    )


def _chosen(ours: Survey, theirs: Survey, names: Any) -> list[str]:
    if names is None:
        chosen = [n for n, leaf in ours.leaves.items() if not leaf.static and _has_numbers(ours, n)]
        alone = [name for name in chosen if name not in theirs.leaves]
        if len(alone) == len(chosen):
            raise InputError(
                f"{ours.source.path} has numbers in the leaves {chosen}, and {theirs.source.path} "
                f"has none of those, only {list(theirs.leaves)}."
            )
        if alone:
            warn(f"The leaves {alone} are not scored, as {theirs.source.path} lacks them.")
        return [name for name in chosen if name not in alone]
    roots = leaf_names(names, "names")
    require_leaves(roots, list(ours.leaves), ours.source.path, "names")
    chosen = [name for name in ours.leaves if covers(roots, name)]
    chosen = [name for name in chosen if name in roots or _has_numbers(ours, name)]
    require_leaves(chosen, list(theirs.leaves), theirs.source.path, "names")
    return chosen


def _require_alike(surveys: tuple[Survey, Survey], name: str) -> None:
    """Transposed squares, or swapped components, have the right shape and mean something else."""
    a, b = (survey.axes(name) for survey in surveys)
    said = [(one.space_names, [part.labels for part in one.components]) for one in (a, b)]
    labelled = all(one.components and all(part.labels for part in one.components) for one in (a, b))
    if not (a.guessed or b.guessed) and (
        said[0][0] != said[1][0] or (labelled and said[0][1] != said[1][1])
    ):
        raise InputError(
            f"The axes and components of {name!r} are {said[0]} in {surveys[0].source.path} and "
            f"{said[1]} in {surveys[1].source.path}. Store them in one order."
        )
    # Programs differ by up to a cell in where they say that a grid ends.
    is_apart = any(
        not np.allclose(a.bounds[dim], b.bounds[dim], 0, np.ptp(a.bounds[dim]) / max(size - 1, 1))
        for dim, size in zip(a.names, a.shape, strict=True)
        if dim in a.bounds and dim in b.bounds
    )
    units = [survey.about(name).get("units") for survey in surveys]
    if is_apart or (all(units) and units[0] != units[1]):
        what, own, other = ("bounds", a.bounds, b.bounds) if is_apart else ("units", *units)
        warn(
            f"{name!r} has the {what} {own!r} in {surveys[0].source.path} and {other!r} in "
            f"{surveys[1].source.path}. Its values are compared as they are stored."
        )


def _numbers(block: Block, name: str) -> NDArray[Any]:
    if name in block.arrays:
        return block.arrays[name]
    return np.array([block.stored(name, row).value for row in range(len(block.frames))])


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    """The squares of a rollout that has blown up overflow float32."""
    return array.astype(np.result_type(array, float)) if array.dtype.kind in "fc" else array


def _scored(
    runs: tuple[Run, Run],
    surveys: tuple[Survey, Survey],
    name: str,
    frames: NDArray[Any],
    partners: NDArray[Any],
    eps: float,
) -> dict[str, NDArray[Any]]:
    _require_alike(surveys, name)
    about = {**surveys[0].about(name), **surveys[1].about(name)}
    rows = []
    for ours, theirs in paired_blocks(
        surveys[0].source, surveys[1].source, frames, partners, [name]
    ):
        form = ours.forms[name]
        kept = statistics_components(form.shape, about.get("dims"), about.get("components", ()))
        axes = [axis + 1 for axis in range(len(form.shape)) if axis not in kept]
        a = _widened(_numbers(ours, name))
        b = _widened(_numbers(theirs, name))
        try:
            found = (
                mse(a, b, axes=axes),
                nrmse(a, b, axes=axes, eps=eps),
                vrmse(a, b, axes=axes, eps=eps),
                correlation(a, b, axes=axes),
            )
        except (InputError, InputTypeError) as error:
            raise type(error)(
                f"Cannot score {name!r} from frame {ours.frames[0]} of {runs[0].path} on. {error}"
            ) from None
        rows.append([one.reshape(len(a), -1).mean(1) for one in found])
    if (axis := pooled_channels(b[-1, ...], about)) is not None:
        warn(pooling("scores", name, axis))
    return dict(zip(_SCORES, np.concatenate(rows, axis=1), strict=True))
