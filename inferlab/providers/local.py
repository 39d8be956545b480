"""Engines that run as processes on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from inferlab.agent.commands import ListProcesses, ReadStatus, Stop
from inferlab.agent.processes import Process
from inferlab.core.errors import LabError
from inferlab.core.nouns import Instance, as_time
from inferlab.core.results import Billable
from inferlab.hosts.host import Host


@dataclass(frozen=True)
class LocalProvider:
    machine: Host

    def host(self, instance: Instance) -> Host:
        return self.machine

    def terminate(self, instance: Instance) -> str:
        for job in self._jobs(instance.folder):
            self.machine.ask(Stop(job, "terminated"))
        if left := self.machine.ask(ListProcesses(instance.folder)):
            raise LabError(
                f"Processes {[process.pid for process in left]} outlived SIGKILL.",
                "They may be stuck in a driver. Call terminate_instance again, or reboot.",
            )
        gone = "Its processes are gone. Runs, logs and downloads are kept."
        return f"{gone} The machine itself may still bill." if instance.usd_per_hour else gone

    def billables(self, known: Sequence[Instance]) -> list[Billable]:
        by_folder = {instance.folder: instance for instance in known}
        items = []
        for job, processes in self._jobs("instances").items():
            folder = job.rpartition("/")[0]
            instance, status = by_folder.get(folder), self.machine.ask(ReadStatus(job))
            supervised = status is not None and status.active
            running = ", ".join(f"{process.name} (pid {process.pid})" for process in processes[:6])
            items.append(
                Billable(
                    kind="engine" if supervised else "orphaned_engine",
                    id=folder.rpartition("/")[2],
                    provider="local",
                    instance=processes[0].instance,
                    ours=True,
                    detail=running
                    if supervised
                    else f"{running}. It lost its supervisor, so no deadline will end it.",
                    usd_per_hour=instance.usd_per_hour if instance else None,
                    deadline=as_time(instance.deadline)
                    if instance and instance.deadline and supervised
                    else None,
                )
            )
        return items

    def _jobs(self, folder: str) -> dict[str, list[Process]]:
        jobs: dict[str, list[Process]] = {}
        for process in self.machine.ask(ListProcesses(folder)):
            jobs.setdefault(process.job, []).append(process)
        return jobs
