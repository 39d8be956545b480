"""An instance as it is now, and what a user is told of it."""

from inferlab.lab.snapshots.looking import (
    START_GRACE_S,
    UNCONFIRMED_END,
    Snapshot,
    engine_of,
    look,
    ready,
    require_usable,
    save_output,
    why_it_ended,
)
from inferlab.lab.snapshots.telling import (
    TAIL_BYTES,
    details,
    last_lines,
    money_findings,
    read_log,
    row,
    stages,
    why_rollout_failed,
)

__all__ = [
    "START_GRACE_S",
    "TAIL_BYTES",
    "UNCONFIRMED_END",
    "Snapshot",
    "details",
    "engine_of",
    "last_lines",
    "look",
    "money_findings",
    "read_log",
    "ready",
    "require_usable",
    "row",
    "save_output",
    "stages",
    "why_it_ended",
    "why_rollout_failed",
]
