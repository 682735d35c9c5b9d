"""The scores of scenes against others, leaf by leaf and time by time."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import Opener
from simlog._frames import (
    Block,
    Lineup,
    Pairing,
    axes_of_channels_in,
    channel_axes,
    doubtful_axes,
    pair_frames,
    paired_blocks,
    time_conversion,
)
from simlog._model import (
    Alignment,
    Description,
    Frames,
    Source,
    Survey,
    covers,
    displacement,
    leaf_names,
    require_leaves,
    unit_conversion,
)
from simlog._storage import PathLike
from simlog.data import Dataset
from simlog.errors import InputError, InputTypeError, import_extra, warn
from simlog.metrics._scores import correlation, mse, nrmse, vrmse
from simlog.scene import Run, reopened, source_of

if TYPE_CHECKING:
    import pandas

_SCORES = ("mse", "nrmse", "vrmse", "correlation")
_BLOWN_UP = np.c_[[np.inf, np.inf, np.inf, 0]]  # Not NaN, which the means of pandas skip.


def evaluate(
    prediction: Run | PathLike,
    truth: Run | PathLike,
    names: str | Iterable[str] | None = None,
    *,
    eps: float = 0,
) -> dict[str, dict[str, NDArray[Any]]]:
    """Score a rollout. Frames are matched by their times, or by number if neither scene has any.

    As in The Well, each channel is scored by itself, and their scores are averaged. The
    prediction is brought to the truth's units and order of axes and components. Cells that are
    missing on either side do not count. But a frame that is not finite where the truth is has
    infinite errors, and a correlation of 0.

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
        InputError: No frames or leaves match, only one scene has times, or a leaf differs in its
            shape, lies elsewhere, or cannot be lined up.

    Example:
        >>> runs = simlog.Dataset.open({"u": np.arange(12.0).reshape(2, 2, 3)}, scene_axis=0)
        >>> evaluate(runs[0], runs[1])["u"]["mse"]
        array([36., 36.])
    """
    ours, theirs = map(source_of, _runs(prediction, truth))
    return _scores(Survey(ours), Survey(theirs), names, eps, {})


def table(
    predictions: "Dataset | Iterable[Run] | PathLike",
    truths: "Dataset | Iterable[Run] | PathLike",
    names: str | Iterable[str] | None = None,
    *,
    eps: float = 0,
) -> "pandas.DataFrame":
    """Score a whole test set as `evaluate` does, a few frames at a time. It needs pandas.

    Args:
        predictions: A dataset, or what `Dataset.open` takes.
        truths: The same, with a scene for each prediction, in the same order.
        names: Leaves or subtrees. By default, the numbers that both have, except static ones.
        eps: As for `nrmse` and `vrmse`.

    Returns:
        A row for each leaf of each matched frame. The columns are "scene" (its position), "leaf",
        "time", "mse", "nrmse", "vrmse" and "correlation". Times are in the units of the first
        prediction, and "mse" in those of the first truth. Scenes without times count their frames.

    Raises:
        InputError: The datasets differ in length, or `evaluate` refuses a pair.

    Example:
        >>> truths = simlog.Dataset.open({"u": np.arange(12.0).reshape(2, 2, 3)}, scene_axis=0)
        >>> table(truths[::-1], truths).groupby("time")["mse"].mean().tolist()
        [36.0, 36.0]
    """
    pandas = import_extra("pandas", "pandas")
    ours, theirs = _dataset(predictions), _dataset(truths)
    if len(ours) != len(theirs) or not ours:
        raise InputError(
            f"There are {len(ours)} predictions and {len(theirs)} truths. Scenes are paired by "
            "position, so it takes at least one, and as many of each."
        )
    names = None if names is None else leaf_names(names, "names")
    parts, units, first = [], dict[str, str](), source_of(reopened(ours[0]))
    for scene, runs in enumerate(zip(ours, theirs, strict=True)):
        a, b = (source_of(reopened(run)) for run in runs)  # Their indexes are dropped afterwards.
        for name, found in _scores(Survey(a), Survey(b), names, eps, units).items():
            times, frames = time_conversion(a, first)(found.pop("time")), found.pop("frame")
            times = np.where(np.isnan(times), frames, times)
            parts.append(pandas.DataFrame({"scene": scene, "leaf": name, "time": times, **found}))
    return pandas.concat(parts, ignore_index=True)


def _dataset(given: Any) -> Dataset:
    return Dataset.open(given) if isinstance(given, str | os.PathLike) else Dataset(given)


def _scores(
    ours: Survey, theirs: Survey, names: Any, eps: float, units: dict[str, str]
) -> dict[str, dict[str, NDArray[Any]]]:
    """`units` has those in which each leaf is scored, and gets the truth's where it has none."""
    scores = {}
    pairings: dict[tuple[bytes, ...], Pairing] = {}  # The leaves of a series share one.
    for name, partner in _chosen(ours, theirs, names).items():
        among = ours.frames_with([name]), theirs.frames_with([partner])
        key = tuple(frames.tobytes() for frames in among)
        if key not in pairings:
            pairings[key] = _matched(ours.source, theirs.source, name, among)
        pairing = pairings[key]
        sides = _Side(ours, name), _Side(theirs, partner)
        found = _scored(*sides, pairing.frames, pairing.partners, eps, units)
        scores[name] = {"time": pairing.times.copy(), "frame": pairing.frames.copy(), **found}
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


def _matched(a: Source, b: Source, name: str, among: tuple[Frames, Frames]) -> Pairing:
    """Of the frames that have a leaf in the prediction, and in the truth."""
    untimed = [run for run in (a, b) if len(run.frames()) and np.isnan(run.times()).all()]
    if len(untimed) == 1:
        raise InputError(
            f"Of {a.path} and {b.path}, only one has times, so nothing tells which frames belong "
            f"together. Write {untimed[0].path} with time=."
        )
    pairing = pair_frames(a, b, among=among)
    what = "time" if pairing.by == "time" else "frame number"
    if not len(pairing.frames):
        raise InputError(
            f"{a.path} and {b.path} have no {what} in common for {name!r}, so it cannot be scored."
        )
    if len(alone := np.setdiff1d(pairing.candidates, pairing.frames)):
        warn(
            f"{len(alone)} of the {len(pairing.candidates)} frames of {a.path} with {name!r} are "
            f"not scored, as {b.path} lacks their {what}. The first is frame {alone[0]}."
        )
    return pairing


def _is_scored_by_default(survey: Survey, name: str) -> bool:
    """Masks and coordinates serve other leaves. A mesh's points may be predicted."""
    form = survey.typical_form(name)
    if not form.holds_numbers or form.is_random_key:
        return False
    service = survey.said.services.get(name)
    return service is None or (service.purpose == "mesh" and form.dtype.kind == "f")


def _partner(ours: Survey, theirs: Survey, name: str) -> str | None:
    """One side may hold a plain array where the other has a masked one, or a DataArray."""
    owner = name.rpartition(".")[0]
    for one in (name, owner) if ours.said.main_leaf(owner) == name else (name,):
        if theirs.has_leaf(one) or theirs.said.main_leaf(one):
            return theirs.leaf_for(one)
    return None


def _chosen(ours: Survey, theirs: Survey, names: Any) -> dict[str, str]:
    """The prediction's leaves, each with the truth's."""
    if names is None:
        moving = [name for name, leaf in ours.leaves.items() if not leaf.static]
        chosen = [name for name in moving if _is_scored_by_default(ours, name)]
    else:
        roots = leaf_names(names, "names")
        require_leaves(roots, list(ours.leaves), ours.source.path, "names")
        chosen = [name for name in ours.leaves if covers(roots, name)]
        chosen = [name for name in chosen if name in roots or _is_scored_by_default(ours, name)]
    partners = {name: _partner(ours, theirs, name) for name in chosen}
    alone = [name for name in chosen if partners[name] is None]
    if names is not None:
        require_leaves(alone, list(theirs.leaves), theirs.source.path, "names")
    if len(alone) == len(chosen):
        raise InputError(
            f"{ours.source.path} has numbers in the leaves {chosen}, and {theirs.source.path} "
            f"has none of those, only {list(theirs.leaves)}."
        )
    if alone:
        warn(f"The leaves {alone} are not scored, as {theirs.source.path} lacks them.")
    return {name: partner for name, partner in partners.items() if partner is not None}


class _Side(NamedTuple):
    """A leaf of the prediction or of the truth."""

    survey: Survey
    name: str

    def described(self, block: Block) -> Description:
        return self.survey.describe(self.name, int(block.frames[0]))

    def values(self, block: Block) -> NDArray[Any]:
        """A masked array, if cells can be missing."""
        if not block.forms[self.name].holds_numbers:  # The scores refuse most of these.
            rows = range(len(block.frames))
            return np.array([block.stored(self.name, row).value for row in rows])
        array = block.arrays[self.name]
        missing = self.survey.missing_cells(self.name, block.frames, array)
        if array.dtype.kind in "fc":  # The squares of a rollout that has blown up overflow float32.
            array = array.astype(np.result_type(array, float))
        return array if missing is None else np.ma.MaskedArray(array, missing)

    def channels(self, leaf: Description, frames: NDArray[Any]) -> list[int]:
        """Among the doubtful axes, by the last frame with values. First frames are often blank."""
        for number in frames[::-1]:
            frame = self.survey.read(self.name, int(number))
            if frame.dtype.kind not in "OSU" and np.isfinite(np.ma.compressed(frame)).any():
                return axes_of_channels_in(frame, leaf)
        return []


def _lined_up(
    prediction: _Side, truth: _Side, ours: Block, theirs: Block
) -> tuple[Description, Alignment]:
    """What the two say of the leaf together, and what brings the prediction to that."""
    name, paths = prediction.name, (prediction.survey.source.path, truth.survey.source.path)
    predicted, true, lineup = prediction.described(ours), truth.described(theirs), Lineup()
    lineup.add_leaf(name, true, paths[1])
    alignment = lineup.add_leaf(name, predicted, paths[0])
    if apart := displacement(predicted, true):
        raise InputError(
            f"{name!r} lies elsewhere in {paths[0]} than in {paths[1]}: {apart}. Interpolate one "
            "to the other's grid, or correct its bounds."
        )
    return lineup.conventions[name].leaf, alignment


def _has_blown_up(prediction: NDArray[Any], truth: NDArray[Any]) -> Any:
    """For each frame. NaN is no excuse as a fill value, which many formats declare unasked."""
    is_lost = ~np.isfinite(np.ma.getdata(prediction)) & np.isfinite(np.ma.getdata(truth))
    return (is_lost & ~np.ma.getmaskarray(truth)).reshape(len(truth), -1).any(1)


def _scored(
    prediction: _Side,
    truth: _Side,
    frames: NDArray[Any],
    partners: NDArray[Any],
    eps: float,
    units: dict[str, str],
) -> dict[str, NDArray[Any]]:
    rows, sources = [], (prediction.survey.source, truth.survey.source)
    found_channels: dict[tuple[int, ...], list[int]] = {}  # by the axes in doubt
    for ours, theirs in paired_blocks(*sources, frames, partners, {prediction.name, truth.name}):
        leaf, alignment = _lined_up(prediction, truth, ours, theirs)
        a, b = alignment.apply(prediction.values(ours)), truth.values(theirs)
        if leaf.units:
            what = f"{truth.name!r} of {sources[1].path} to the units of the first truth"
            convert = unit_conversion(
                leaf.units, units.setdefault(prediction.name, leaf.units), what
            )
            a, b = convert(a), convert(b)
        if (doubtful := tuple(doubtful_axes(leaf))) not in found_channels:
            found_channels[doubtful] = truth.channels(leaf, partners) if doubtful else []
        kept = channel_axes(leaf) + found_channels[doubtful]
        axes = tuple(axis for axis in range(1, b.ndim) if axis - 1 not in kept)
        try:
            with np.errstate(all="ignore"):
                found = (
                    mse(a, b, axes=axes),
                    nrmse(a, b, axes=axes, eps=eps),
                    vrmse(a, b, axes=axes, eps=eps),
                    correlation(a, b, axes=axes),
                )
        except (InputError, InputTypeError) as error:
            raise type(error)(
                f"Cannot score {prediction.name!r} from frame {ours.frames[0]} of "
                f"{sources[0].path} on. {error}"
            ) from None
        # A component that is missing everywhere has no score, and does not count in the mean.
        counts = ~(np.ma.getmaskarray(a) | np.ma.getmaskarray(b)).all(axes).reshape(len(a), -1)
        with np.errstate(invalid="ignore"):
            means = [one.reshape(len(a), -1).sum(1, where=counts) / counts.sum(1) for one in found]
        rows.append(np.where(_has_blown_up(a, b), _BLOWN_UP, means))
    return dict(zip(_SCORES, np.concatenate(rows, axis=1), strict=True))
