"""Which leaves and frames a conversion, a comparison or a picture takes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from simlog._model._numbers import frame_number
from simlog.errors import InputError, InputTypeError, MissingDataError, suggest


def covers(roots: Iterable[str], name: str) -> bool:
    """Whether `name` is one of `roots`, or lies in the subtree of one."""
    return any(name == root or name.startswith(f"{root}.") for root in roots)


def leaf_names(given: str | Iterable[str], option: str) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise InputTypeError(f"{option} must be leaf names, not {given!r}.")
    return names


def require_leaves(roots: Iterable[str], names: Sequence[str], place: str, option: str) -> None:
    for root in roots:
        if not any(covers([root], name) for name in names):
            hint = suggest(root, names)
            raise MissingDataError(f"{option} names {root!r}, which {place} does not have.{hint}")


def bounded_range(frames: range, count: int) -> range:
    """Cut a range that is too long for a run of `count` frames, so that listing it is cheap.

    What is left still names a frame that the run lacks, and so is refused like the whole.
    """
    return frames[: 2 * count + 1]  # Each frame has a number from the start, and one from the end.


class Selection(NamedTuple):
    fields: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    frames: slice | Sequence[int] | None = None

    @classmethod
    def checked(
        cls,
        fields: str | Iterable[str] | None,
        exclude: str | Iterable[str],
        frames: Iterable[int] | slice | None,
    ) -> "Selection":
        if isinstance(frames, slice):
            for end in (frames.start, frames.stop, frames.step):
                frame_number(0 if end is None else end)
            if frames.step is not None and frames.step < 1:
                raise InputError(f"The step of frames must be positive, not {frames.step}.")
        elif isinstance(frames, Iterable):
            frames = frames if isinstance(frames, range) else tuple(map(frame_number, frames))
        elif frames is not None:
            raise InputTypeError(f"frames must be a list, a range or a slice, not {frames!r}.")
        fields = None if fields is None else leaf_names(fields, "fields")
        return cls(fields, leaf_names(exclude, "exclude"), frames)

    def names(self, names: Sequence[str], place: str) -> list[str]:
        require_leaves(self.fields or (), names, place, "fields")
        wanted = [name for name in names if self.fields is None or covers(self.fields, name)]
        chosen = [name for name in wanted if not covers(self.exclude, name)]
        if names and not chosen:
            raise InputError(f"fields and exclude leave none of the leaves of {place}.")
        return chosen

    def numbers(self, frames: list[int], place: str) -> list[int]:
        """As in `read_frames`, a slice counts positions, and a list holds frame numbers."""
        if self.frames is None:
            return frames
        if isinstance(self.frames, slice):
            chosen = frames[self.frames]
        else:
            given = self.frames
            given = bounded_range(given, len(frames)) if isinstance(given, range) else given
            chosen = sorted({frames[n] if -len(frames) <= n < 0 else n for n in given})
        held = f"It has {len(frames)}, from {frames[0]} to {frames[-1]}." if frames else ""
        if absent := set(chosen).difference(frames):
            raise MissingDataError(f"{place} has no frame {min(absent)}. {held}".strip())
        if not chosen:
            raise InputError(f"frames selects no frame of {place}. {held}".strip())
        return chosen
