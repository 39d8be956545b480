"""What every call to a use case has in common, whether a tool or a command makes it."""

import errno
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from inferlab.core.errors import LabError, invalid
from inferlab.core.results import Result
from inferlab.lab import keeper
from inferlab.lab.lab import Lab

R = TypeVar("R", bound=Result)


def call(use_case: Callable[[Lab], R]) -> R:
    """Run it on the environment's home. Success or failure, the caller learns what is billing."""
    lab = Lab.from_environment()
    try:
        lab.ledger.refuse_if_newer()
        with suppress(LabError, OSError):  # after a restart of this machine, the first call does it
            keeper.ensure(lab)
        result = use_case(lab)
    except (LabError, ValidationError, OSError, UnicodeError) as error:
        raise explained(error) from error
    try:
        result.billing = lab.billing()
    except LabError as error:
        result.next_step = f"{result.next_step or ''} {error}".strip()
    return result


def explained(error: Exception) -> LabError:
    """The error in plain words, ending with whether anything is billing."""
    if isinstance(error, ValidationError):
        error = invalid(error)
    elif isinstance(error, UnicodeError):
        error = LabError("An argument is not valid Unicode text.", "Correct it and try again.")
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = LabError(f"The disk is full: {error}.", "Free some space and try again.")
    elif isinstance(error, OSError):
        error = LabError(f"{error}.", "Check the path, INFERLAB_HOME and INFERLAB_CACHE.")
    elif not isinstance(error, LabError):
        error = LabError(
            f"inferlab failed: {type(error).__name__}: {error}.",
            "This is a bug. Check what is running with audit_billables.",
        )
    try:
        billing = str(
            Lab.from_environment().billing() or "Nothing of ours is billing, by our records."
        )
    except (LabError, OSError):
        billing = "Whether anything is billing is unknown: call audit_billables."
    return LabError(error.cause, f"{error.next_step} {billing}".strip())
