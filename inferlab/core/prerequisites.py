"""What a cloud account must have before inferlab can use it."""

from typing import Literal

from inferlab.core.nouns import Value, optional


class Check(Value):
    name: str
    state: Literal["ok", "missing", "unknown"]
    needed: bool = True  # False if a deploy can succeed without it
    detail: str = optional("")
    cure: str | None = optional()
