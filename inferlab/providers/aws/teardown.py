"""Ending a machine, and reading back that it and its disks are gone."""

import time
from contextlib import suppress

from inferlab.agent.ec2 import layout
from inferlab.agent.ec2.commands import StopMeasuring
from inferlab.core.errors import LabError
from inferlab.providers.aws import machines, names
from inferlab.providers.aws.host import SsmHost

LAST_WORDS_S = 12.0  # the longest that a dead machine holds things up
READ_BACK_S = 25.0
APPEAR_S = 15.0  # for a machine whose launch was never answered


def terminate(host: SsmHost) -> str:
    host.check_account()
    found = _found(host)
    for machine in found:
        machines.require_ours(machine)
    if live := [each["InstanceId"] for each in found if not machines.has_ended(each)]:
        with suppress(LabError):  # its answer comes after one last upload
            host.ask(StopMeasuring("its instance was terminated"), LAST_WORDS_S)
        host.account.call("ec2", "terminate_instances", InstanceIds=live)
    elif not host.rental.launched:
        with suppress(LabError):  # should one appear after all, it finds no work and ends itself
            host.bucket.delete(host.keys.request(layout.FIRST))
    if not found:
        return _read_back(host, "EC2 lists no machine for it")
    host.adopt(found[0])
    return _read_back(host, f"{found[0]['InstanceId']} is terminated")


def _found(host: SsmHost) -> list[machines.Machine]:
    """A search can lag behind a launch."""
    appears_by = host.rental.launch.get("at", 0) + APPEAR_S
    while not (found := host.machines()) and time.time() < appears_by:
        time.sleep(1)
    if not found and host.rental.launched and time.time() < appears_by + 120:
        raise LabError("EC2 does not list this new machine yet.", "Call terminate_instance again.")
    return found


def _read_back(host: SsmHost, gone: str) -> str:
    give_up = time.monotonic() + READ_BACK_S
    ours = [{"Name": f"tag:{names.ID_TAG}", "Values": [host.instance.id]}]
    while True:
        states = {each["State"]["Name"] for each in host.machines()} - {"terminated"}
        listed = host.account.pages("ec2", "describe_volumes", "Volumes", Filters=ours)
        disks = [disk for disk in listed if disk["State"] not in ("deleting", "deleted")]
        if not states and not disks:
            return f"{gone}, and none of its disks is left. Runs and logs are kept here."
        for disk in disks:
            if disk["State"] == "available":
                host.account.call("ec2", "delete_volume", VolumeId=disk["VolumeId"])
        if time.monotonic() > give_up:
            break
        time.sleep(1)
    if states - {"shutting-down"}:
        raise LabError(
            f"EC2 took the order to terminate, and still calls the machine {', '.join(states)}.",
            "Call terminate_instance again.",
        )
    left = ", ".join(disk["VolumeId"] for disk in disks) or "its disk"
    return (
        f"It is shutting down, and its hours no longer bill. Not yet read back as gone: {left}. "
        "That takes up to a few minutes; terminate_instance again, or the audit, confirms it."
    )
