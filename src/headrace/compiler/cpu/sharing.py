"""Learns whether a plan's short steps are worth sharing between threads.

That depends on how far apart the cores are, which a hypervisor may change at any time: the same
hand-over takes 45 or 400 nanoseconds. Results do not depend on the choice.
"""

from __future__ import annotations

import math

SHORT = 30_000  # nanoseconds; longer steps are always shared
_TRIAL_NANOSECONDS = 600_000  # time enough for sleeping threads to wake
_FEWEST_TRIAL_CALLS = 3
_CALLS_BETWEEN_TRIALS = 40  # for each call of a trial


class Sharing:
    """Steps that cost at least `threshold` are shared. Now and then, the other threshold gets a trial."""

    def __init__(self) -> None:
        self.threshold = 0
        self._calls_left = 4 * _FEWEST_TRIAL_CALLS
        self._best: float = math.inf
        self._to_beat: float | None = None  # during a trial

    def observe(self, nanoseconds: int) -> None:
        if nanoseconds < self._best:
            self._best = nanoseconds
        self._calls_left -= 1
        if self._calls_left <= 0:
            self._next_phase()

    def _next_phase(self) -> None:
        trial_calls = max(_FEWEST_TRIAL_CALLS, int(_TRIAL_NANOSECONDS / (self._best + 1)))
        if self._to_beat is None or self._best >= self._to_beat:
            self.threshold = SHORT - self.threshold
        if self._to_beat is None:
            self._to_beat, self._calls_left = self._best, trial_calls
        else:
            self._to_beat, self._calls_left = None, trial_calls * _CALLS_BETWEEN_TRIALS
        self._best = math.inf
