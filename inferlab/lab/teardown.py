"""Ending instances, and finding whatever is left."""

from contextlib import suppress

from inferlab.agent.commands import Stop, WhoHolds
from inferlab.core.errors import LabError, unknown
from inferlab.core.nouns import Instance
from inferlab.core.results import Audit, Billable, Teardown
from inferlab.hosts.host import UnreachableError
from inferlab.lab.lab import ENDPOINT, Lab
from inferlab.lab.snapshots import UNCONFIRMED_END, look, save_output, stages
from inferlab.providers.cloud import Strays
from inferlab.providers.provider import Survey

MOST_ITEMS = 24
MOST_NOTES = 8
RUNNING_KINDS = ("engine", "orphaned_engine", "machine", "stopped_machine", "service")
END_ITEMS = (
    "End each item of ours with terminate_instance, by its instance or id. Tell the user of the "
    "others: inferlab never touches them."
)
NOT_EVERYWHERE = "This says nothing of a cloud that was not checked. To check one, give provider."
AUDIT_NEXT = "Confirm that nothing is left with audit_billables."
ASKED = "The instance was terminated."


def terminate(lab: Lab, name: str, force: bool = False) -> Teardown:
    """With `force`, an instance whose host cannot be reached is forgotten. One in a cloud is left
    to the keeper instead, and counts as billing until its end is confirmed."""
    with lab.changing(name):
        known = lab.ledger.named(name)
        ended_here = _end_strays(lab, name, known)
        if known is None and ended_here:
            return Teardown(instance=name, summary=ended_here[0], next_step=AUDIT_NEXT)
        strays = Strays() if known and not known.ended_at else _strays_in_clouds(lab, name, known)
        if strays.found and known:  # a repeated call must not end somebody else's namesake
            raise LabError(
                f"{name!r} has ended, and another with inferlab's tags has the same name and "
                "still bills. It is from a ledger that was lost, or from another home.",
                "If it is yours, give its id, from audit_billables, as instance.",
            )
        if strays.found:
            result = _end_stray(lab, name, strays.found[0], force)
        elif known is None and strays.unsearched:
            raise LabError(
                f"Neither the ledger nor any place that could be searched has {name!r}.",
                f"{_unsearched(strays)} If it may be there, cure that and try again.",
            )
        else:
            result = _terminate(lab, lab.instance(name), force, ASKED)
    result.summary = f"{result.summary} {_unsearched(strays)}".strip()
    return result


def end(lab: Lab, instance: Instance, reason: str) -> Teardown:
    """This very instance, and never another that goes by its name. If a cloud does not confirm
    its end, the keeper goes on trying."""
    with lab.changing(instance.name):
        now = lab.ledger.with_id(instance.id) or instance
        return _terminate(lab, now, force=now.rental is not None, reason=reason)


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
    checked = [provider] if provider else [name for name in lab.providers if name not in unused]
    for name in checked:
        try:
            found += lab.providers[name].billables([i for i in known if i.provider == name], region)
        except (LabError, OSError) as error:
            found += Survey(unread=[f"{name} could not be read: {error}"])
    if (holder := lab.this_machine.ask(WhoHolds())) and not holder.deploying:
        run = holder.folder.rpartition("/")[2]
        found += Survey(notes=[f"Run {run} is still sending requests to {holder.instance!r}."])
    if unused:
        found += Survey(notes=[f"Not set up here, so not checked: {', '.join(unused)}."])
    return Audit(
        status="unknown" if found.unread else "leftovers" if found.items else "clean",
        items=sorted(found.items, key=_urgency)[:MOST_ITEMS],
        left_off=len(found.items[MOST_ITEMS:]),
        checked=[name for name in checked if name != ENDPOINT],
        notes=[*found.unread, *found.notes][:MOST_NOTES],
        next_step=END_ITEMS if found.items else NOT_EVERYWHERE if unused else None,
    )


def _meanwhile(lab: Lab, instance: Instance) -> str:
    fate = "It ends by itself at its deadline."
    if instance.rental is None:
        return f"{fate} If it is gone for good, terminate with force."
    if instance.rental.stopped_usd_per_hour is not None:
        fate = "It is stopped, so it cannot end itself."
    elif lab.services(instance):
        fate = instance.rental.terms["with_the_laptop_off"]
    return f"{fate} With force, inferlab keeps trying in the background."


def _urgency(item: Billable) -> tuple[bool, bool, bool]:
    return item.kind not in RUNNING_KINDS, item.kind != "volume", not item.ours


def _in_use(lab: Lab, cloud: str, known: list[Instance]) -> bool:
    try:
        return lab.clouds[cloud].in_use or any(instance.provider == cloud for instance in known)
    except LabError:  # config.toml cannot be read
        return True


def _terminate(lab: Lab, instance: Instance, force: bool, reason: str) -> Teardown:
    instance = look(lab, instance).instance
    try:
        summary = _end(lab, instance)
    except LabError as error:
        if not (instance.rental or isinstance(error, UnreachableError)):
            raise
        # A create that is still in doubt can only be waited out, which the keeper does.
        force = force or bool(instance.rental and not instance.rental.launched)
        if not force and instance.ended_at is None:
            raise LabError(
                f"{error.cause} {instance.name!r} was not terminated, and the machine may still "
                "bill.",
                f"{error.next_step} {_meanwhile(lab, instance)}",
            ) from error
        if instance.rental and instance.ended_at is None:
            return _leave_to_the_keeper(lab, instance, reason, error)
        instance.forgotten = instance.ended_at is None or instance.forgotten
        summary = f"{error.cause} Nothing was checked there: the machine may still bill."
    if instance.ended_at is None:
        instance.end(reason)
        lab.ledger.update_instance(instance)
    if instance.rental:  # its logs outlive it, and must not hold up its end
        with suppress(LabError, OSError):
            save_output(lab, instance)
    return Teardown(
        instance=instance.name,
        stages=stages(look(lab, instance)),
        summary=summary,
        cost_usd=instance.cost_usd,
        cost_at_most=instance.cost_at_most,
        next_step=AUDIT_NEXT,
    )


def _leave_to_the_keeper(lab: Lab, instance: Instance, reason: str, error: LabError) -> Teardown:
    assert instance.rental
    instance.rental.ending = reason
    lab.ledger.update_instance(instance)
    return Teardown(
        instance=instance.name,
        state="failed",
        summary=f"{error.cause} {UNCONFIRMED_END}",
        next_step=f"{error.next_step} Then call terminate_instance again.",
    )


def _strays_in_clouds(lab: Lab, name: str, ended: Instance | None) -> Strays:
    """Ours by their tags, though the ledger has no live row of this name."""
    known, strays = [*lab.ledger.live(), *lab.ledger.ended()], Strays()
    for provider, cloud in lab.clouds.items():
        # A stranger's is refused, unless the name also means an instance of ours.
        with suppress(*[LabError] if ended else []):
            strays += cloud.strays(name, _in_use(lab, provider, known))
    found = [stray for stray in strays.found if not ended or stray.id != ended.id]
    if len(found) > 1:
        raise LabError(
            f"{len(found)} machines are named {name!r}, and the ledger has none of them as live.",
            "Give one's id, from audit_billables, as instance.",
        )
    return Strays(found, strays.unsearched)


def _end_stray(lab: Lab, name: str, stray: Instance, force: bool) -> Teardown:
    if (known := lab.ledger.with_id(stray.id)) and known.ended_at is None:
        return terminate(lab, known.name, force)  # it was named by the cloud's id
    summary = f"It was found by its tags. {lab.providers[stray.provider].terminate(stray)}"
    return Teardown(instance=name, summary=summary, next_step=AUDIT_NEXT)


def _unsearched(strays: Strays) -> str:
    return " ".join(f"Not searched in {where}" for where in strays.unsearched)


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
