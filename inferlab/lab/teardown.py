"""Ending instances, and finding whatever is left."""

from contextlib import suppress

from inferlab.agent.commands import Stop, WhoHolds
from inferlab.core.errors import LabError, unknown
from inferlab.core.nouns import Instance
from inferlab.core.results import Audit, Billable, Teardown
from inferlab.hosts.host import UnreachableError
from inferlab.lab.lab import ENDPOINT, Lab
from inferlab.lab.snapshots import look, save_output, stages
from inferlab.providers.provider import Survey

MOST_ITEMS = 24
MOST_NOTES = 8
RUNNING_KINDS = ("engine", "orphaned_engine", "machine", "stopped_machine", "service")
END_ITEMS = (
    "End each item of ours with terminate_instance, by its instance or id. Tell the user of the "
    "others: inferlab never touches them."
)
AUDIT_NEXT = "Confirm that nothing is left with audit_billables."


def terminate(
    lab: Lab, name: str, force: bool = False, reason: str = "The instance was terminated."
) -> Teardown:
    """With `force`, an instance whose host cannot be reached is forgotten."""
    with lab.changing(name):
        known = lab.ledger.named(name)
        strays = _end_strays(lab, name, known)
        if known is None and strays:
            return Teardown(instance=name, summary=strays[0], next_step=AUDIT_NEXT)
        if known is None and (stray := _stray_in_a_cloud(lab, name)):
            if (known := lab.ledger.with_id(stray.id)) and known.ended_at is None:
                return terminate(lab, known.name, force)  # it was named by the cloud's id
            summary = lab.providers[stray.provider].terminate(stray)
            return Teardown(instance=name, summary=summary, next_step=AUDIT_NEXT)
        instance = look(lab, lab.instance(name)).instance
        try:
            summary = _end(lab, instance)
        except LabError as error:
            if not (instance.rental or isinstance(error, UnreachableError)):
                raise
            if not force and instance.ended_at is None:
                raise LabError(
                    f"{error.cause} {name!r} was not terminated, and the machine may still bill.",
                    f"{error.next_step} {_meanwhile(lab, instance)} If it is gone for good, "
                    "terminate with force.",
                ) from error
            instance.forgotten = instance.ended_at is None or instance.forgotten
            summary = f"{error.cause} Nothing was checked there: the machine may still bill."
        if instance.ended_at is None:
            instance.end(reason)
            lab.ledger.update_instance(instance)
        if instance.rental:  # its logs outlive it, and must not hold up its end
            with suppress(LabError, OSError):
                save_output(lab, instance)
        snapshot = look(lab, instance)
    return Teardown(
        instance=name,
        stages=stages(snapshot),
        summary=summary,
        cost_usd=instance.cost_usd,
        next_step=AUDIT_NEXT,
    )


def audit(lab: Lab, provider: str | None = None, region: str | None = None) -> Audit:
    auditable = [name for name in lab.providers if name != ENDPOINT]
    if provider is not None and provider not in auditable:
        raise unknown("provider", provider, auditable)
    known: list[Instance] = []
    found = Survey()
    try:
        known = [*lab.ledger.live(), *lab.ledger.ended()]
    except LabError as error:  # this machine can be read without it, and other hosts cannot
        found += Survey(unread=[] if provider == "local" else [str(error)])
    unused = [] if provider else [name for name in lab.clouds if not _in_use(lab, name, known)]
    if region and provider not in lab.clouds and (provider or len(unused) == len(lab.clouds)):
        raise LabError("region goes with a cloud.", f"Give provider: {' or '.join(lab.clouds)}.")
    if unused:
        found += Survey(notes=[f"Not set up here, so not checked: {', '.join(unused)}."])
    checked = [provider] if provider else [name for name in lab.providers if name not in unused]
    for name in checked:
        try:
            found += lab.providers[name].billables([i for i in known if i.provider == name], region)
        except (LabError, OSError) as error:
            found += Survey(unread=[f"{name} could not be read: {error}"])
    if (holder := lab.this_machine.ask(WhoHolds())) and not holder.deploying:
        run = holder.folder.rpartition("/")[2]
        found += Survey(notes=[f"Run {run} is still sending requests to {holder.instance!r}."])
    return Audit(
        status="unknown" if found.unread else "leftovers" if found.items else "clean",
        items=sorted(found.items, key=_urgency)[:MOST_ITEMS],
        left_off=len(found.items[MOST_ITEMS:]),
        checked=[name for name in checked if name != ENDPOINT],
        notes=[*found.unread, *found.notes][:MOST_NOTES],
        next_step=END_ITEMS if found.items else None,
    )


def _meanwhile(lab: Lab, instance: Instance) -> str:
    if lab.services(instance) and instance.rental:
        return str(instance.rental.terms["with_the_laptop_off"])
    return "It ends by itself at its deadline."


def _urgency(item: Billable) -> tuple[bool, bool, bool]:
    return item.kind not in RUNNING_KINDS, item.kind != "volume", not item.ours


def _in_use(lab: Lab, cloud: str, known: list[Instance]) -> bool:
    try:
        return lab.clouds[cloud].in_use or any(instance.provider == cloud for instance in known)
    except LabError:  # config.toml cannot be read
        return True


def _stray_in_a_cloud(lab: Lab, name: str) -> Instance | None:
    """Ours by its tags, though the ledger has no such name."""
    known = [*lab.ledger.live(), *lab.ledger.ended()]
    found = [
        stray
        for provider, cloud in lab.clouds.items()
        for stray in cloud.strays(name, _in_use(lab, provider, known))
    ]
    if len(found) > 1:
        raise LabError(
            f"{len(found)} machines are named {name!r}, and the ledger knows none of them.",
            "Give one's id, from audit_billables, as instance.",
        )
    return next(iter(found), None)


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
    # A cloud's machine stops its own run, and is not waited for if it is dead.
    if not instance.rental or lab.services(instance):
        host = lab.host(instance)
        holder = host.ask(WhoHolds())
        if holder and any(run.folder == holder.folder for run in lab.runs.of(instance)):
            host.ask(Stop(holder.folder, "its instance was terminated"))  # which saves its records
    if instance.rental:
        with suppress(LabError, OSError):
            save_output(lab, instance)
        return lab.providers[instance.provider].terminate(instance)
    summary = lab.providers[instance.provider].terminate(instance)
    save_output(lab, instance)
    return summary
