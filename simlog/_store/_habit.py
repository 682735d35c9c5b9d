"""What a writer's last writes were like, which tells when a lane will repay."""

from typing import Any

from numpy.typing import NDArray

from simlog._codec import core
from simlog._model import Layout, Snapshot
from simlog._store._mould import mould_of

_WORTHWHILE_FRAMES = 4
_MOST_PATIENCE = 256


class Habit:
    def __init__(self) -> None:
        self._plan: object = None
        self._repeats = 0  # of that plan, in a row
        self._patience = 1  # the repeats that it takes to try a lane
        self._first_frame = 0  # of the lane
        self._layout: Layout | None = None  # of the mould
        self._mould: Any = None

    def goes_on(self, plan: object) -> bool:
        """Note a write that no lane has taken. Returns whether to try one."""
        self._plan, self._repeats = plan, self._repeats + 1 if plan is self._plan else 0
        return self._repeats >= self._patience

    def learn(self, snapshot: Snapshot, frame: int) -> None:
        """A lane starts with this write."""
        self._first_frame = frame
        if snapshot.layout is not self._layout or self._mould is None:
            self._layout = None
            self._mould = None if snapshot.state is None else mould_of(snapshot.state)
            self._layout = snapshot.layout

    def arrays(self, state: Any) -> list[NDArray[Any]] | None:
        """The arrays of a state that has the lane's layout, if that is quickly seen."""
        return self._mould and core().match(self._mould, state)

    def ended_at(self, frame: int, step: int) -> None:
        """Where shapes keep changing, each lane ends before it has repaid its start."""
        is_short = frame - self._first_frame < (_WORTHWHILE_FRAMES - 1) * step
        self._patience = min(2 * self._patience, _MOST_PATIENCE) if is_short else 1
        self._repeats = 0 if is_short else self._repeats
