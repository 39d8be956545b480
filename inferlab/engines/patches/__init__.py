"""Changes to an engine's own source that some GPUs need."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Patch:
    """`python SCRIPT apply` changes a runtime and `python SCRIPT check` proves it by behaviour.

    Each exits with a status other than 0, and says why, if it cannot.
    """

    name: str  # changes with the script, and can be part of an image's tag or a folder's name
    script: str  # Python source that needs only the standard library
