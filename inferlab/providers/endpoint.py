"""A server that someone else runs. We only send it requests, from this machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from inferlab.core.nouns import Instance
from inferlab.core.results import Billable
from inferlab.hosts.host import Host


@dataclass(frozen=True)
class EndpointProvider:
    this_machine: Host

    def host(self, instance: Instance) -> Host:
        return self.this_machine

    def terminate(self, instance: Instance) -> str:
        return "Forgotten. The server is not ours: it is still running, and may still bill."

    def billables(self, known: Sequence[Instance]) -> list[Billable]:
        return []
