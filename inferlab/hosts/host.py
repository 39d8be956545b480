"""What every kind of host provides."""

from pathlib import PurePosixPath
from typing import Protocol, TypeVar

from inferlab.agent.commands import Command
from inferlab.core.errors import LabError

T = TypeVar("T")


class UnreachableError(LabError):
    """No word from a host. What runs there is unknown, and may be going on."""


class Host(Protocol):
    @property
    def label(self) -> str:
        """How results name it."""

    @property
    def cache(self) -> PurePosixPath:
        """Where engines and weights are kept on it."""

    def ask(self, command: Command[T]) -> T:
        """Carry out a command in the agent's folder there."""

    def collect(self, folder: str) -> None:
        """Bring a job's output so far to the same folder in the home on this machine."""
