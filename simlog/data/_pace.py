"""Whether to read batches ahead, decided from how long the consumer works and waits."""

# Shorter work between two batches hides hardly more than handing a batch over costs.
_WORK_SECONDS = 1e-3
_WORK_SHARE = 0.1  # of the wait for a batch; merely freeing a large one takes milliseconds
_TRIAL_SECONDS = 0.01  # Shorter timings are mostly noise.
_TRIALS_A_TERM = 32  # so trying the slower way takes at most 3% of the time
_GAIN = 0.85  # Threads must bring the time down to this, or noise would elect them.


class Pace:
    """A consumer that works between batches always has them read ahead.

    An idle one has nothing to hide them behind. Threads then help only if loading waits, or has
    cores to spare and leaves the GIL; otherwise they cost up to half as much again. Only a trial
    tells which, so the two ways take turns: a term of the quicker, then a trial of the other.
    """

    def __init__(self, prefetch: int) -> None:
        self._trial_batches = prefetch + 2
        self._busy = 0  # how many batches in a row the consumer has worked on
        self._begin(ahead=True)

    def _begin(
        self, *, ahead: bool, rival: float | None = None, term: float = 0.0, skip: int = 0
    ) -> None:
        self.ahead = ahead
        self._rival = rival  # seconds a batch, the other way
        self._term = term  # seconds; 0 in a trial
        self._skip = skip  # batches that are not to be timed
        self._batches, self._seconds = 0, 0.0

    def note(self, away: float | None, waited: float, was_ahead: bool) -> None:
        """The consumer was `away` since its last batch, if it had one, and `waited` for this."""
        if away is not None:
            self._busy = self._busy + 1 if away > max(_WORK_SECONDS, _WORK_SHARE * waited) else 0
        if self._busy >= 2:  # One long gap may be the scheduler's doing.
            # The batches that are ready by now would flatter the threads.
            self._begin(ahead=True, skip=self._trial_batches)
        elif self._skip:
            self._skip -= 1
        elif was_ahead == self.ahead:
            self._batches += 1
            self._seconds += waited + (away or 0.0)
            if self._batches < self._trial_batches:
                return
            if (cost := self._seconds / self._batches) < _WORK_SECONDS and not self._rival:
                self._begin(ahead=False)  # Handing such batches over cannot repay a trial.
            elif self._seconds >= _TRIAL_SECONDS:
                self._judge(cost)

    def _judge(self, cost: float) -> None:
        if self._rival is None or 0 < self._term <= self._seconds:
            self._begin(ahead=not self.ahead, rival=cost)
            return
        threaded, plain = (cost, self._rival) if self.ahead else (self._rival, cost)
        ahead = threaded < _GAIN * plain
        loser = plain if ahead else threaded
        term = _TRIALS_A_TERM * max(loser * self._trial_batches, _TRIAL_SECONDS)
        # Threads that stop paying lose their term at once.
        if not self._term or (self.ahead and not ahead):
            self._begin(ahead=ahead, rival=loser, term=term)
