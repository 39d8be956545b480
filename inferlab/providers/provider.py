"""What every provider does. Each call is safe to repeat."""

from collections.abc import Sequence
from typing import Protocol

from inferlab.core.nouns import Instance
from inferlab.core.results import Billable
from inferlab.hosts.host import Host


class Provider(Protocol):
    def host(self, instance: Instance) -> Host:
        """Where the instance's jobs run."""

    def terminate(self, instance: Instance) -> str:
        """End it, read back that it is gone, and say what was done. What is gone is accepted."""

    def billables(self, known: Sequence[Instance]) -> list[Billable]:
        """What really runs. `known`, from the ledger, only adds prices and deadlines."""
