"""Renting in a cloud. The worst case is reserved in the ledger before anything can bill."""

import time

from inferlab.core.errors import LabError
from inferlab.core.nouns import Deployment, Instance, Rental, new_id
from inferlab.core.orders import Order
from inferlab.core.settings import Settings
from inferlab.hosts.host import UnreachableError
from inferlab.lab import budget, cloud_plans, keeper
from inferlab.lab.cloud_plans import Ask
from inferlab.lab.lab import Lab
from inferlab.lab.snapshots import look
from inferlab.providers.cloud import Contained, NotLaunchedError, Work


def rent(lab: Lab, name: str, ask: Ask, ttl_minutes: float | None, skip_fit_check: bool) -> None:
    budget.require(lab)
    cloud, order = lab.cloud(ask.provider), ask.order
    kind = cloud.machine_type(cloud_plans.type_in(order), order.region)
    found = cloud_plans.outline(lab, ask, kind)
    if (lifetime_minutes := ttl_minutes or found.default_minutes) < found.install_minutes:
        raise LabError(
            f"The install may take {found.install_minutes:g} minutes, and ttl_minutes is "
            f"{lifetime_minutes:g}. Nothing was started.",
            f"Raise it, or leave it out for {found.default_minutes:g}. Terminating early costs "
            "only what was used.",
        )
    quote = cloud.quote(order, kind, found.needs)
    deployment, work = cloud_plans.checked(lab, found, name, skip_fit_check)
    _settle_the_overdue(lab)
    now, lifetime_s = time.time(), lifetime_minutes * 60
    instance = Instance(
        id=new_id(),
        name=name,
        provider=ask.provider,
        created_at=now,
        deadline=now + lifetime_s,
        usd_per_hour=quote.usd_per_hour,
        instance_type=kind.name,
        region=kind.region,
        spot=order.spot,
        rental=Rental(
            account=quote.account,
            most_usd_per_hour=quote.most_usd_per_hour,
            extra_usd_per_hour=quote.extra_usd_per_hour,
            reserved_usd=cloud_plans.worst_case_usd(cloud, quote.most_usd_per_hour, lifetime_s),
            order=order.model_dump(exclude_defaults=True),
            terms=quote.terms | {"install_minutes": found.install_minutes},
            launch=quote.notes,
            copies=order.max_instances,
        ),
    )
    with budget.reserving(lab) as budget_usd:
        lab.ledger.add(instance, deployment, budget_usd)
    _launch(lab, instance, deployment, work)


def resume(lab: Lab, instance: Instance, deployment: Deployment) -> None:
    """Finish a launch that was cut short."""
    budget.require(lab)
    asked = (deployment.engine, deployment.model, deployment.settings or Settings())
    _, work = compile_for(lab, instance, *asked, skip_fit_check=True, identity=deployment.id)
    _launch(lab, instance, deployment, work)


def compile_for(
    lab: Lab,
    instance: Instance,
    engine: str,
    model: str,
    settings: Settings,
    skip_fit_check: bool,
    identity: str | None = None,
) -> tuple[Deployment, Work]:
    kind = lab.cloud(instance.provider).machine_type(instance.instance_type or "", instance.region)
    found = cloud_plans.outline(
        lab, Ask(instance.provider, instance.order, engine, model, settings), kind
    )
    return cloud_plans.checked(lab, found, instance.name, skip_fit_check, identity)


def roll_out(lab: Lab, instance: Instance, deployment: Deployment, work: Contained) -> None:
    lab.ledger.add(instance, deployment)
    try:
        lab.autoscalers[instance.provider].replace(instance, deployment, work)
    except UnreachableError:
        raise  # it may have begun, so the row stays
    except LabError:
        lab.ledger.withdraw(deployment)
        raise
    lab.ledger.update_instance(instance)


def move_deadline(lab: Lab, instance: Instance, deadline: float) -> None:
    """The reservation covers the later of the two until the move has been read back."""
    _reserve(lab, instance, max(deadline, instance.deadline or 0))
    try:
        instance.deadline = lab.cloud(instance.provider).move_deadline(instance, deadline)
    except LabError:
        lab.ledger.update_instance(instance)  # with what the provider has noted
        raise
    _reserve(lab, instance, instance.deadline)


def rescale(lab: Lab, instance: Instance, min_instances: int, max_instances: int) -> None:
    """The reservation covers the larger maximum until the change has been read back."""
    autoscaler, rental = lab.services(instance), instance.rental
    if autoscaler is None or rental is None:
        raise LabError(f"{instance.name!r} does not scale.", "Only provider cloudrun does.")
    wanted = {"min_instances": min_instances, "max_instances": max_instances}
    Order.model_validate(wanted)
    autoscaler.check_minimum(min_instances)

    def cover(copies: int) -> None:
        now = time.time()
        hours = (now - (rental.copies_since or instance.created_at)) / 3600
        rental.earlier_usd += instance.all_in_usd_per_hour * hours
        rental.copies, rental.copies_since = copies, now
        rental.most_usd_per_hour = instance.all_in_usd_per_hour
        _reserve(lab, instance, instance.deadline or now)

    terms, copies = dict(rental.terms), rental.copies
    cover(max(max_instances, copies))
    rental.terms |= wanted
    try:
        autoscaler.scale(instance)
    except UnreachableError:
        raise  # it may have been changed
    except LabError:
        rental.terms = terms
        cover(copies)
        raise
    cover(max_instances)


def _reserve(lab: Lab, instance: Instance, until: float) -> None:
    rental, cloud = instance.rental, lab.cloud(instance.provider)
    assert rental
    left_s = max(0.0, until - (rental.copies_since or instance.created_at))
    left_usd = cloud_plans.worst_case_usd(cloud, rental.most_usd_per_hour, left_s)
    rental.reserved_usd = round(rental.earlier_usd + left_usd, 4)
    with budget.reserving(lab) as budget_usd:
        lab.ledger.update_instance(instance, budget_usd)


def _launch(lab: Lab, instance: Instance, deployment: Deployment, work: Work) -> None:
    keeper.ensure(lab)
    try:
        lab.cloud(instance.provider).launch(
            instance, deployment, work, save=lambda: lab.ledger.update_instance(instance)
        )
    except NotLaunchedError:
        lab.ledger.withdraw(deployment)
        raise


def _settle_the_overdue(lab: Lab) -> None:
    """One that ended while this machine was off still holds its whole reservation."""
    for instance in lab.ledger.live():
        if instance.rental and (instance.deadline or 0) < time.time():
            look(lab, instance)
