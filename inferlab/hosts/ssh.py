"""A machine reached over SSH."""

import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, get_type_hints

import msgspec

from inferlab.agent.commands import Command, Start
from inferlab.agent.jobs import DeployJob, InstallPackage, InstallPython, Run, Secret, WriteGguf
from inferlab.agent.secrets import lookup
from inferlab.agent.serve import Answer, Request
from inferlab.core.errors import LabError
from inferlab.hosts.host import T, UnreachableError
from inferlab.hosts.mirror import mirror
from inferlab.hosts.openssh import destination
from inferlab.hosts.ssh_link import LINKS, Link
from inferlab.hosts.ssh_setup import Installed, install_agent

COMMAND_TIMEOUT_S = 90.0  # beyond the command's own
RETRY_AFTER_S = 2.0
EXTRAS: dict[str, set[type]] = {
    "py-rattler>=0.30,<0.31": {InstallPackage, InstallPython},
    "gguf>=0.19": {WriteGguf},
}


class SshHost:
    def __init__(self, host: str, home: Path, cache: Path) -> None:
        destination(host)
        self.label = host
        self._home, self._cache = home, cache
        self._failure: tuple[float, UnreachableError] | None = None

    @property
    def cache(self) -> PurePosixPath:
        return self._agent().cache

    def ask(self, command: Command[T]) -> T:
        """Every command is safe to repeat, so one whose connection drops is sent again."""
        if isinstance(command, Start) and isinstance(command.job, DeployJob):
            command = Start(command.folder, self._with_extras(command.job))  # type: ignore[assignment]
        request = msgspec.json.encode(_request(command))
        timeout_s = COMMAND_TIMEOUT_S + getattr(command, "timeout_s", 0)
        link = self._link()
        try:
            reply = link.exchange(request, timeout_s)
        except UnreachableError:
            reply = (link := self._connect()).exchange(request, timeout_s)
        LINKS.give_back(link)
        answer = msgspec.json.decode(reply, type=Answer)
        if answer.error:
            raise LabError(*answer.error)
        result: T = msgspec.json.decode(answer.result, type=get_type_hints(command.run)["return"])
        return result

    def collect(self, folder: str) -> None:
        mirror(self, folder, self._home / folder)

    def _agent(self) -> Installed:
        LINKS.give_back(link := self._link())
        return link.agent

    def _link(self) -> Link:
        return LINKS.take(self.label) or self._connect()

    def _connect(self) -> Link:
        # One call may ask many times. It should wait for a dead host only once.
        if self._failure and time.monotonic() - self._failure[0] < RETRY_AFTER_S:
            raise self._failure[1]
        try:
            return Link(self.label, install_agent(self.label, self._cache))
        except UnreachableError as error:
            self._failure = (time.monotonic(), error)
            raise

    def _with_extras(self, job: DeployJob) -> DeployJob:
        needed = [library for library, steps in EXTRAS.items() if steps & {*map(type, job.steps)}]
        if not needed:
            return job
        agent = self._agent()
        argv = [agent.python, "-S", "-m", "inferlab.agent.extras", str(agent.extras), *needed]
        fetch = Run("prepare host", argv, {"PYTHONPATH": str(agent.bundle)})
        return msgspec.structs.replace(job, steps=[fetch, *job.steps])


def _request(command: Command[Any]) -> Request:
    """With the value of each secret that it refers to and that is set on this machine."""
    values = {secret.variable: lookup(secret) for secret in _secrets_in(command)}
    return Request(
        module=type(command).__module__.removeprefix("inferlab.agent"),
        name=type(command).__name__,
        command=msgspec.Raw(msgspec.json.encode(command)),
        secrets={name: value for name, value in values.items() if value},
    )


def _secrets_in(value: object) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from _secrets_in(list(msgspec.structs.astuple(value)))
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _secrets_in(inner)
