"""The search for the highest load that meets the targets. It sends nothing itself."""

from collections.abc import Mapping, Sequence

from ..jobs import Load

CONFIRMATIONS = 2


def bracket(loads: Sequence[Load], verdicts: Mapping[Load, Sequence[bool]]) -> tuple[int, int]:
    """The places of the highest load that passed and of the lowest that ever failed.

    They are -1 and `len(loads)` where there is none.
    """
    tried = [(place, all(verdicts[load])) for place, load in enumerate(loads) if load in verdicts]
    failed = min((place for place, passed in tried if not passed), default=len(loads))
    return max((place for place, _ in tried if place < failed), default=-1), failed


def next_load(loads: Sequence[Load], verdicts: Mapping[Load, Sequence[bool]]) -> Load | None:
    """Double until a load fails, halve the gap, then repeat the best. None when it is over."""
    passed, failed = bracket(loads, verdicts)
    if failed == passed + 1:
        confirmed = passed < 0 or len(verdicts[loads[passed]]) >= CONFIRMATIONS
        return None if confirmed else loads[passed]
    if failed < len(loads):
        return loads[(passed + failed) // 2]
    doubled = 2 * _size(loads[passed]) if passed >= 0 else 0
    return next((load for load in loads if _size(load) >= doubled), loads[-1])


def _size(load: Load) -> float:
    return load.users or load.rate or 0
