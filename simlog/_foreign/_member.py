"""A trajectory in other programs' files, as users see it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from simlog._foreign._source import ForeignSource
from simlog._model import checked_annotation, require_leaves
from simlog.scene import Run, require_fit


class Member(Run):
    """One trajectory of `Dataset.open`. It reads like a scene, and never changes its files."""

    def __init__(self, source: ForeignSource) -> None:
        """A private constructor."""
        super().__init__()
        self._source = source

    @property
    def _store(self) -> ForeignSource:
        return self._source

    def _canonical(self) -> str:
        return self._source.canonical()

    def _reopened(self, format: str | None) -> Self:
        return self

    def annotate(self, name: str, *, dims: Sequence[str] | None = None, **more: Any) -> None:
        """Say what the file does not. It is kept in this object and its pickle, and in no file.

        Args:
            name: A leaf.
            dims: A name for each of its axes.
            **more: The other arguments of `Scene.annotate`.

        Raises:
            MissingDataError: There is no such leaf.
            InputError: A value cannot be used, or does not fit the leaf.
        """
        source, given = self._source, checked_annotation(name, {"dims": dims, **more})
        require_leaves([name], self.fieldnames, self.path, "annotate")
        merged = source.annotations.get(name, {}) | given
        require_fit(source, name, given)
        self._source = replace(source, annotations=source.annotations | {name: merged})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Member) and other._canonical() == self._canonical()

    def __hash__(self) -> int:
        return hash(self._canonical())

    def __repr__(self) -> str:
        return f"<{self.format} trajectory {self.path!r}>"
