"""What every kind of host provides."""

from pathlib import PurePosixPath
from typing import Protocol, TypeVar

from inferlab.agent.commands import Command

T = TypeVar("T")


class Host(Protocol):
    @property
    def label(self) -> str:
        """How results name it."""

    @property
    def cache(self) -> PurePosixPath:
        """Where engines and weights are kept on it."""

    def ask(self, command: Command[T]) -> T:
        """Carry out a command in the agent's folder there."""
