"""One row of the table of log lines."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Signature:
    """A pattern starts with literal text and bounds each repeat, so that it runs in linear time."""

    code: str
    pattern: str
    cause: str
    cure: str
    # A wrapper only says that something else failed. A warning stops neither engine nor start.
    kind: Literal["cause", "wrapper", "warning"] = "cause"
    unless: tuple[str, ...] = ()  # codes that say the same thing more exactly
