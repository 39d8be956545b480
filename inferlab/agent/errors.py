"""The one exception that users are meant to read."""


class LabError(Exception):
    """A failure with a known cause, and what to do about it."""

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(f"{cause} {next_step}".strip())
        self.cause = cause
        self.next_step = next_step
