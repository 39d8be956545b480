"""Ending instances, and finding whatever is left."""

import time
from contextlib import suppress

from inferlab.agent.commands import Stop, WhoHolds
from inferlab.core.errors import LabError, unknown
from inferlab.core.nouns import Instance
from inferlab.core.results import Audit, Teardown
from inferlab.hosts.host import UnreachableError
from inferlab.lab.lab import ENDPOINT, Lab
from inferlab.lab.snapshots import look, save_output, stages
from inferlab.providers.provider import Survey

MOST_ITEMS = 24
MOST_NOTES = 8
AUDIT_NEXT = "Confirm that nothing is left with audit_billables."


def terminate(lab: Lab, name: str, force: bool = False) -> Teardown:
    """With `force`, an instance whose host cannot be reached is forgotten."""
    with lab.changing(name):
        known = lab.ledger.named(name)
        strays = _end_strays(lab, name, known)
        if known is None and strays:
            return Teardown(instance=name, summary=strays[0], next_step=AUDIT_NEXT)
        instance = look(lab, lab.instance(name)).instance
        try:
            summary = _end(lab, instance)
        except UnreachableError as error:
            if not force and instance.ended_at is None:
                raise LabError(
                    f"{error.cause} {name!r} was not terminated, and the machine may still bill.",
                    f"{error.next_step} The engine ends by itself at its deadline. If the machine "
                    "is gone for good, terminate with force.",
                ) from error
            instance.forgotten = instance.ended_at is None or instance.forgotten
            summary = f"{error.cause} Nothing was checked there: the machine may still bill."
        if instance.ended_at is None:
            instance.ended_at, instance.end_reason = time.time(), "The instance was terminated."
            lab.ledger.update_instance(instance)
        snapshot = look(lab, instance)
    return Teardown(
        instance=name,
        stages=stages(snapshot),
        summary=summary,
        cost_usd=snapshot.cost_usd,
        next_step=AUDIT_NEXT,
    )


def audit(lab: Lab, provider: str | None = None) -> Audit:
    auditable = [name for name in lab.providers if name != ENDPOINT]
    if provider is not None and provider not in auditable:
        raise unknown("provider", provider, auditable)
    known: list[Instance] = []
    found = Survey()
    try:
        known = [*lab.ledger.live(), *lab.ledger.ended()]
    except LabError as error:  # this machine can be read without it, and other hosts cannot
        found += Survey(unread=[] if provider == "local" else [str(error)])
    for name in [provider] if provider else lab.providers:
        try:
            found += lab.providers[name].billables([i for i in known if i.provider == name])
        except (LabError, OSError) as error:
            found += Survey(unread=[f"{name} could not be read: {error}"])
    if (holder := lab.this_machine.ask(WhoHolds())) and not holder.deploying:
        run = holder.folder.rpartition("/")[2]
        found += Survey(notes=[f"Run {run} is still sending requests to {holder.instance!r}."])
    return Audit(
        status="unknown" if found.unread else "leftovers" if found.items else "clean",
        items=found.items[:MOST_ITEMS],
        left_off=len(found.items[MOST_ITEMS:]),
        checked=[provider] if provider else auditable,
        notes=[*found.unread, *found.notes][:MOST_NOTES],
        next_step="End each item with terminate_instance." if found.items else None,
    )


def _end_strays(lab: Lab, name: str, known: Instance | None) -> list[str]:
    """The audit believes the machine, so what it finds here can be ended with no ledger row."""
    local, found = lab.providers["local"], Survey()
    with suppress(LabError):  # the audit reports that; it must not block another teardown
        found = local.billables([])
    return [
        local.terminate(
            Instance(id=item.id, name=name, provider="local", created_at=0, deadline=None)
        )
        for item in found.items
        if item.instance == name and (known is None or item.id != known.id)
    ]


def _end(lab: Lab, instance: Instance) -> str:
    host = lab.host(instance)
    holder = host.ask(WhoHolds())
    if holder and any(run.folder == holder.folder for run in lab.runs.of(instance)):
        host.ask(Stop(holder.folder, "its instance was terminated"))  # which saves its records
    summary = lab.providers[instance.provider].terminate(instance)
    save_output(lab, instance)
    return summary
