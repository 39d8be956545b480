"""Telling how far one machine's clock is from another's."""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

PINGS = 12
# The time of day as this process started, run on by a clock that nobody can set.
EPOCH = time.time() - time.perf_counter()


def now() -> float:
    return EPOCH + time.perf_counter()


class Offset(NamedTuple):
    ahead_s: float
    uncertainty_s: float

    def held_until(self, later: "Offset") -> "Offset":
        """This offset, with an uncertainty that covers any drift up to the later measurement."""
        drift_s = abs(later.ahead_s - self.ahead_s) + later.uncertainty_s
        return Offset(self.ahead_s, max(self.uncertainty_s, drift_s))


async def measure_offset(read_other: Callable[[], Awaitable[float]]) -> Offset:
    """The other clock is read at some moment of a round trip, so the quickest trip is used."""
    readings = []
    for _ in range(PINGS):
        asked, theirs, answered = now(), await read_other(), now()
        readings.append(Offset(theirs - (asked + answered) / 2, (answered - asked) / 2))
    return min(readings, key=lambda reading: reading.uncertainty_s)
