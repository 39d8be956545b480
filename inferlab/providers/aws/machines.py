"""Finding our machines in an account, and reading how one ended."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from inferlab.core.errors import LabError
from inferlab.core.nouns import Instance, Rental
from inferlab.providers.aws import names
from inferlab.providers.aws.account import Account

Machine = dict[str, Any]
ENDED = ("shutting-down", "terminated")  # neither bills
_SAFE_ID = re.compile(r"[\w-]{1,64}")


def find(account: Account, **filters: str) -> list[Machine]:
    """By filter, since asking for an unknown id is an error, and a new one is unknown at first."""
    keys = {"id": "instance-id", "ours": f"tag:{names.ID_TAG}", "name": f"tag:{names.NAME_TAG}"}
    wanted = [{"Name": keys[key], "Values": [value]} for key, value in filters.items()]
    reservations = account.pages("ec2", "describe_instances", "Reservations", Filters=wanted)
    return [machine for each in reservations for machine in each["Instances"]]


def has_ended(machine: Machine) -> bool:
    return machine["State"]["Name"] in ENDED


def ended_at(machine: Machine) -> float | None:
    said = re.search(r"\((\d{4}-.*) (GMT|UTC)\)", machine.get("StateTransitionReason", ""))
    return datetime.fromisoformat(said[1]).replace(tzinfo=UTC).timestamp() if said else None


def require_ours(machine: Machine) -> None:
    if not names.is_ours(machine):
        raise LabError(
            f"{machine['InstanceId']} does not carry inferlab's tags, so inferlab leaves it alone.",
            "If it is yours, end it in the AWS console or with `aws ec2 terminate-instances`.",
        )


def strays(account: Account, name: str, by_id: bool) -> list[Instance]:
    """The default region is tried first, and then all the others."""

    def in_region(region: str) -> list[Instance]:
        found = find(account.in_region(region), **{"id" if by_id else "name": name})
        live = [each for each in found if by_id or (names.is_ours(each) and not has_ended(each))]
        return [_as_instance(machine, account.id, region) for machine in live]

    if re.search(r"[*?\\]", name):  # which a filter reads as wildcards
        return []
    _ = account.id
    if found := in_region(account.region):
        return found
    regions = {each["RegionName"] for each in account.pages("ec2", "describe_regions", "Regions")}
    with ThreadPoolExecutor(16) as threads:
        searches = [threads.submit(in_region, region) for region in regions - {account.region}]
    return [each for search in searches if not search.exception() for each in search.result()]


def _as_instance(machine: Machine, account: str, region: str) -> Instance:
    require_ours(machine)
    tags = names.tags_of(machine)
    identity = tags.get(names.ID_TAG, "")
    return Instance(
        id=identity if _SAFE_ID.fullmatch(identity) else machine["InstanceId"],
        name=tags.get(names.NAME_TAG) or machine["InstanceId"],
        provider="aws",
        created_at=machine["LaunchTime"].timestamp(),
        deadline=None,
        instance_type=machine["InstanceType"],
        region=region,
        rental=Rental(
            account=account,
            most_usd_per_hour=0,
            reserved_usd=0,
            terms={"machine": machine["InstanceId"]},
            launched=True,
        ),
    )
