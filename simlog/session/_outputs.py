"""What `Session.record` has asked for, and writing what is due at one step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from simlog import tracing
from simlog._model import leaf_name
from simlog.errors import InputError, InputTypeError
from simlog.session._fetching import Fetches, label_of, wait_for
from simlog.session._schedules import Every
from simlog.struct import Trace, Walk, where

if TYPE_CHECKING:
    from simlog.scene import Scene


@dataclass(frozen=True, eq=False)
class Output:
    """One call of `record`."""

    fetches: Fetches
    every: Every
    is_average: bool
    summary_key: str | int | None

    def __post_init__(self) -> None:
        if not any(callable(leaf.value) for leaf in self.fetches.leaves):
            raise InputTypeError(
                "record takes a function of the state, or a struct of them, as in "
                "record(lambda state: {'u': state.u}). A value would be the same at every step."
            )

    def fetch(self, state: Any) -> Any:
        if (first := self.fetches.leaves[0]).parent is None:
            return _called(first, state)
        values = [
            _called(leaf, state) if callable(leaf.value) else leaf.value
            for leaf in self.fetches.leaves
        ]
        return self.fetches.filled(values)


def _called(leaf: Trace, state: Any) -> Any:
    try:
        if not tracing.active.sinks:
            return leaf.value(state)
        with tracing.span(label_of(leaf), category="output"):
            return wait_for(leaf.value(state))
    except Exception as error:
        error.add_note(f"in the fetch at {where(leaf)} of an output")
        raise


class Results:
    """Writes the outputs' results, and sees that no name serves two of them."""

    def __init__(self, scene: "Scene", last_frame: Callable[[], int]) -> None:
        self._scene = scene
        self._last_frame = last_frame
        self._owners: dict[tuple[str | None, str], Output] = {}  # by summary key and leaf
        self._known: dict[Output, object] = {}  # the top-level keys that have been claimed

    def claim(self, output: Output, result: Any) -> None:
        keys = tuple(result) if type(result) is dict else type(result)
        if self._known.get(output) == keys:
            return
        place = None if output.summary_key is None else str(output.summary_key)
        for leaf in Walk().leaves(Trace(result)):
            if self._owners.setdefault((place, leaf_name(leaf)), output) is not output:
                raise _named_twice(leaf_name(leaf))
        self._known[output] = keys

    def write(self, results: list[tuple[Output, Any]], step: int, time: float) -> None:
        """As one frame, and as one step of each summary key."""
        merged: dict[Any, Any] = {}
        others = []
        for output, result in results:
            self.claim(output, result)
            if output.summary_key is not None:
                with tracing.span("log summary", category="session"):
                    self._scene.summaries(output.summary_key).log(result, step)
            elif type(result) is dict:
                merged = _merged(merged, result) if merged else result
            else:
                others.append(result)
        frame = None
        for part in [merged, *others] if merged else others:
            self._scene.write(part, frame=frame, time=time)
            if frame is None and len(others) + bool(merged) > 1:
                frame = self._last_frame()


def _merged(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    merged = first | second
    for key in first.keys() & second.keys():
        if type(first[key]) is not dict or type(second[key]) is not dict:
            raise _named_twice(str(key))
        merged[key] = _merged(first[key], second[key])
    return merged


def _named_twice(name: str) -> InputError:
    return InputError(
        f"Two outputs are both named {name!r}, so their values would be mixed up. Give each a key "
        "of its own, as in {'u': ...} and {'mean_u': ...}."
    )
