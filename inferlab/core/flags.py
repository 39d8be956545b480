"""Reads a flag from a user's `args`, the same way for a launch and for its plan."""

from collections.abc import Sequence

Names = tuple[str, ...]
"""Every spelling of one flag. The first is the one that we write."""


def given(args: Sequence[str], names: Names) -> str | None:
    """The last value of a flag in `args`, which is empty for a switch. None if it is not there."""
    value = None
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        name, equals, attached = arg.partition("=")
        if name.replace("_", "-") in names:
            value = attached if equals else "" if following.startswith("--") else following
    return value
