"""Learns whether a plan's short steps are worth sharing between threads.

That depends on what else runs, and on how far apart the cores are, which a hypervisor may change at
any time: the same hand-over takes 45 or 400 nanoseconds. Results do not depend on the choice.
"""

from __future__ import annotations

SHORT = 30_000  # nanoseconds; longer steps are always shared
_TRIAL_NANOSECONDS = 1_000_000  # time enough for sleeping threads to wake
_LONGEST_REIGN = 64  # in trials


class Sharing:
    """Steps that cost at least `threshold` are shared. The other threshold gets trials, ever more rarely."""

    def __init__(self) -> None:
        self.threshold = 0
        self._reign = 2
        self._to_beat: float | None = None  # during a trial: the mean time of a call before it
        self._begin(self._reign)

    def _begin(self, length: int) -> None:
        self._calls, self._spent = -1, 0  # the first call moves data between caches, and does not count
        self._fewest_calls, self._shortest = 2 * length, _TRIAL_NANOSECONDS * length

    def observe(self, nanoseconds: int) -> None:
        self._calls += 1
        if self._calls:
            self._spent += nanoseconds
            if self._spent >= self._shortest and self._calls >= self._fewest_calls:
                self._next_phase(self._spent / self._calls)

    def _next_phase(self, mean: float) -> None:
        if self._to_beat is None:
            self.threshold, self._to_beat = SHORT - self.threshold, mean
            self._begin(1)
            return
        if mean < self._to_beat:
            self._reign = 2
        else:
            self.threshold, self._reign = SHORT - self.threshold, min(2 * self._reign, _LONGEST_REIGN)
        self._to_beat = None
        self._begin(self._reign)
