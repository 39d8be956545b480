"""Ending instances, and finding whatever is left."""

import time
from contextlib import suppress

from inferlab.agent.commands import Stop, WhoHolds
from inferlab.core.errors import LabError, unknown
from inferlab.core.nouns import Instance
from inferlab.core.results import Audit, Billable, Teardown
from inferlab.lab.lab import ENDPOINT, Lab
from inferlab.lab.snapshots import look, stages

MOST_ITEMS = 24
AUDIT_NEXT = "Confirm that nothing is left with audit_billables."


def terminate(lab: Lab, name: str) -> Teardown:
    with lab.changing(name):
        known = lab.ledger.named(name)
        # The audit believes the machine, so whatever it finds can be ended, ledger or no ledger.
        strays = [
            Instance(id=item.id, name=name, provider=item.provider, created_at=0, deadline=None)
            for item in _billables(lab, "local", [])
            if item.instance == name and (known is None or item.id != known.id)
        ]
        summaries = [_end(lab, instance) for instance in strays]
        if known is None and summaries:
            return Teardown(instance=name, summary=summaries[0], next_step=AUDIT_NEXT)
        instance = look(lab, lab.instance(name)).instance
        summary = _end(lab, instance)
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
    with suppress(LabError):  # the ledger only adds detail
        known = lab.ledger.live()
    items: list[Billable] = []
    checked, unread = [], []
    for name in [provider] if provider else auditable:
        try:
            items += _billables(lab, name, known)
            checked.append(name)
        except (LabError, OSError) as error:
            unread.append(f"{name} could not be read: {error}")
    attached = [instance.name for instance in known if instance.provider == ENDPOINT]
    not_ours = f"Attached servers are not ours, and are not audited: {', '.join(attached[:20])}."
    return Audit(
        status="unknown" if unread else "leftovers" if items else "clean",
        items=items[:MOST_ITEMS],
        left_off=len(items[MOST_ITEMS:]),
        checked=checked,
        notes=[*unread, *([not_ours] if attached else [])],
        next_step="End each item with terminate_instance." if items else None,
    )


def _billables(lab: Lab, provider: str, known: list[Instance]) -> list[Billable]:
    return lab.providers[provider].billables([each for each in known if each.provider == provider])


def _end(lab: Lab, instance: Instance) -> str:
    host = lab.host(instance)
    holder = host.ask(WhoHolds())
    if holder and holder.instance == instance.name and not holder.deploying:
        host.ask(Stop(holder.folder, "its instance was terminated"))  # which saves its records
    return lab.providers[instance.provider].terminate(instance)
