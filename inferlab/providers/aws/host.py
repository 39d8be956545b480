"""A machine with no open port. Commands go by SSM; a job's output is read from the bucket."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, cast

import msgspec

from inferlab.agent.commands import Command, ReadLog, ReadStatus
from inferlab.agent.ec2 import layout
from inferlab.agent.files import making, write_atomically
from inferlab.agent.folder import DEADLINE, JobFolder, Status
from inferlab.agent.jobs import Run
from inferlab.core.nouns import AT_DEADLINE, Instance
from inferlab.hosts.host import T, UnreachableError
from inferlab.hosts.remote import PREPARE_STAGE, request_for, result_of
from inferlab.providers.aws import boot, machines, names
from inferlab.providers.aws.account import Account
from inferlab.providers.aws.bucket import Bucket
from inferlab.providers.aws.errors import AwsError
from inferlab.providers.cloud import Sighting

COMMAND_PATIENCE_S = 35.0  # beyond the command's own
SILENT_AFTER_S = 5 * layout.HEARTBEAT_S
BOOT_PATIENCE_S = 12 * 60.0
UNLISTED_FOR_S = 120.0  # a new machine may be missing from searches at first
RECLAIMED = "AWS reclaimed this spot machine."
_FAILED = ("Failed", "TimedOut", "Cancelled", "Undeliverable", "Terminated")


class SsmHost:
    cache = PurePosixPath(layout.CACHE)

    def __init__(self, account: Account, instance: Instance, home: Path) -> None:
        assert instance.rental
        self.account, self.instance, self.rental = account, instance, instance.rental
        self.keys = layout.Keys(instance.folder)
        self._home = home

    @property
    def label(self) -> str:
        return f"the {self.instance.instance_type} itself"

    @cached_property
    def bucket(self) -> Bucket:
        standard = names.bucket_name(self.rental.account, self.account.region)
        return Bucket(self.account, self.rental.launch.get("bucket", standard), self.rental.account)

    def check_account(self) -> None:
        """With another account's credentials, a running machine would seem to be gone."""
        if self.account.id != self.rental.account:
            raise UnreachableError(
                f"{self.instance.name!r} is in account {self.rental.account}, and these "
                f"credentials are for {self.account.id}.",
                "Set AWS_PROFILE to the first.",
            )

    def machines(self) -> list[machines.Machine]:
        """One, or none. Only a copy that someone made of its tags could add another."""
        known = self.rental.terms.get("machine")
        found = machines.find(
            self.account, **({"id": known} if known else {"ours": self.instance.id})
        )
        if not found:
            self.check_account()
        return found

    def sight(self) -> Sighting:
        with self._reaching():
            machine = next(iter(self.machines()), None)
            if machine and not machines.has_ended(machine):
                stopped = machine["State"]["Name"] in ("stopping", "stopped")
                return Sighting(
                    reason="It was stopped, and its disk still bills." if stopped else None
                )
            if machine is None and not self.rental.launched:
                return Sighting(reason="Its launch was cut short, and no machine has appeared.")
            if machine is None and time.time() < self.rental.launch.get("at", 0) + UNLISTED_FOR_S:
                return Sighting()
            return self._ending(machine or {})

    def ask(self, command: Command[T], patience_s: float = COMMAND_PATIENCE_S) -> T:
        with self._reaching():
            if isinstance(command, ReadStatus):
                return cast(T, self._status(command.folder))
            if isinstance(command, ReadLog):
                self.collect(command.folder)
                return cast(T, command.run(self._home))
            reply = self._exchange(command, patience_s + getattr(command, "timeout_s", 0))
        return result_of(command, reply)

    def collect(self, folder: str) -> None:
        """The copy has a status only once it is final and whole."""
        copy = JobFolder(self._home / folder)
        with self._reaching(), making(copy.trials):
            if copy.status.exists():
                return
            status = self._status(folder)
            self.bucket.copy(self.keys.job(folder), copy.path, leave=copy.status.name)
            if status and not status.active:
                if _booting(status):
                    write_atomically(copy.engine_log, self._console().encode())
                write_atomically(copy.status, msgspec.json.encode(status))

    def leave_request(self, name: str, command: Command[Any]) -> None:
        """A secret is only named. Its value would stay in the bucket."""
        self.bucket.put(
            self.keys.request(name), request_for(command, lambda _: "", _install_extras)
        )

    def _exchange(self, command: Command[Any], patience_s: float) -> bytes:
        give_up, name = time.monotonic() + patience_s, secrets.token_hex(12)
        machine = self.rental.terms.get("machine") or next(
            (each["InstanceId"] for each in self.machines()), None
        )
        if machine is None:
            raise self._silent("has not appeared")
        self.leave_request(name, command)
        try:
            sent = self.account.call(
                "ssm",
                "send_command",
                InstanceIds=[machine],
                DocumentName="AWS-RunShellScript",
                Parameters={
                    "commands": [f"{layout.PYTHON} inferlab.agent.ec2.door {name}"],
                    "executionTimeout": [str(int(patience_s) + 60)],
                },
                TimeoutSeconds=30,
            )
            return self._await_reply(machine, sent["Command"]["CommandId"], name, give_up)
        except AwsError as error:
            if error.code == "InvalidInstanceId":
                raise self._silent("is not registered with SSM: it is booting, or gone") from error
            raise
        finally:
            with suppress(AwsError):  # so that a command that we gave up on is not carried out late
                self.bucket.delete(self.keys.request(name))

    def _await_reply(self, machine: str, command_id: str, name: str, give_up: float) -> bytes:
        pause_s = 0.2
        while time.monotonic() < give_up:
            time.sleep(pause_s)
            pause_s = min(pause_s * 1.2, 2.0)
            if reply := self.bucket.get(self.keys.reply(name)):
                return reply.content
            try:
                seen = self.account.call(
                    "ssm", "get_command_invocation", CommandId=command_id, InstanceId=machine
                )
            except AwsError as error:
                if error.code != "InvocationDoesNotExist":
                    raise
            else:
                if seen["Status"] in _FAILED:
                    said = seen.get("StandardErrorContent", "").strip().rpartition("\n")[2][:300]
                    raise self._silent(f"could not run our command ({said or seen['Status']})")
        raise self._silent("did not answer in time")

    def _status(self, folder: str) -> Status | None:
        key = f"{self.keys.job(folder)}status.json"
        if (stored := self.bucket.get(key)) is None:
            return None
        status = msgspec.json.decode(stored.content, type=Status)
        if not status.active:
            return status
        sighting = self.sight()
        if sighting.ended_at:  # its last upload may have come in between
            status = msgspec.json.decode((self.bucket.get(key) or stored).content, type=Status)
        if _booting(status) and (failure := self._boot_failure(stored.age_s)):
            cure = "Check the instance profile, and that the subnet reaches S3."
            return Status("failed", status.stages, failure, cure, time.time())
        if status.active and sighting.ended_at:
            due = sighting.reason == AT_DEADLINE and folder.startswith(self.instance.folder)
            status.state, status.ended_at = "stopped" if due else "failed", sighting.ended_at
            status.cause = DEADLINE if due else sighting.reason
            status.next_step = "All that had ended is kept."
        elif status.active and not _booting(status) and stored.age_s > SILENT_AFTER_S:
            raise self._silent(f"has sent nothing for {stored.age_s / 60:.0f} minutes")
        return status

    def _boot_failure(self, age_s: float) -> str | None:
        for line in self._console().splitlines():
            if boot.FAILED in line:
                return f"Its boot script failed at{line.partition(boot.FAILED)[2][:200]}."
        late = age_s > BOOT_PATIENCE_S
        return f"No word came from it in {BOOT_PATIENCE_S / 60:g} minutes." if late else None

    def _console(self) -> str:
        with suppress(AwsError, KeyError):
            machine = self.rental.terms["machine"]
            reply = self.account.call("ec2", "get_console_output", InstanceId=machine, Latest=True)
            return str(reply["Output"])
        return ""

    def _ending(self, machine: dict[str, Any]) -> Sighting:
        """EC2 forgets a machine about an hour after its end. Then only the bucket can tell."""
        code, now = machine.get("StateReason", {}).get("Code", ""), time.time()
        deadline = self.instance.deadline or now
        at = machines.ended_at(machine) or min(now, deadline)
        if stored := self.bucket.get(self.keys.farewell):
            farewell = msgspec.json.decode(stored.content, type=layout.Farewell)
            idle = "It switched itself off, since no engine was running or installing."
            return Sighting(farewell.at, AT_DEADLINE if farewell.due else idle)
        if "Spot" in code:
            return Sighting(at, RECLAIMED)
        if code == "Client.InstanceInitiatedShutdown":
            return Sighting(at, AT_DEADLINE if at >= deadline else "It switched itself off.")
        if code:
            return Sighting(at, f"It was terminated from outside inferlab ({code}).")
        guess = ", perhaps by a spot reclaim" if self.instance.spot else ""
        return Sighting(at, f"It ended with no word{guess}. EC2 no longer says when or why.")

    def _silent(self, what: str) -> UnreachableError:
        return UnreachableError(
            f"The machine of {self.instance.name!r} {what}.",
            "Try again shortly. terminate_instance works even on a dead machine.",
        )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except AwsError as error:
            raise UnreachableError(error.cause, error.next_step) from error


def _booting(status: Status) -> bool:
    return [stage.name for stage in status.stages] == [layout.BOOT_STAGE]


def _install_extras(needed: Sequence[str]) -> Run:
    argv = [str(layout.PYTHON), "inferlab.agent.extras", str(layout.EXTRAS), *needed]
    return Run(PREPARE_STAGE, argv)
