"""Renting in a cloud. The worst case is reserved in the ledger before anything can bill."""

import time

from inferlab.agent.jobs import DeployJob
from inferlab.core.errors import LabError
from inferlab.core.nouns import Deployment, Instance, Rental, new_id
from inferlab.core.orders import Order
from inferlab.core.settings import Settings
from inferlab.lab import budget, cloud_plans, keeper
from inferlab.lab.deployments import Compiled
from inferlab.lab.lab import Lab
from inferlab.lab.snapshots import look
from inferlab.providers.cloud import NotLaunchedError


def rent(
    lab: Lab,
    provider: str,
    name: str,
    order: Order,
    engine: str,
    model: str,
    settings: Settings,
    ttl_minutes: float | None,
    skip_fit_check: bool,
) -> None:
    budget.require(lab)
    cloud = lab.cloud(provider)
    kind = cloud.machine_type(cloud_plans.type_in(order), order.region)
    found = cloud_plans.outline(lab, cloud, kind, engine, model, settings)
    if (lifetime_minutes := ttl_minutes or found.default_minutes) < found.install_minutes:
        raise LabError(
            f"The install may take {found.install_minutes:g} minutes, and ttl_minutes is "
            f"{lifetime_minutes:g}. Nothing was started.",
            f"Raise it, or leave it out for {found.default_minutes:g}. Terminating early costs "
            "only what was used.",
        )
    quote = cloud.quote(order, kind, found.needs)
    compiled = cloud_plans.checked(lab, found, name, engine, model, settings, skip_fit_check)
    _settle_the_overdue(lab)
    now, lifetime_s = time.time(), lifetime_minutes * 60
    instance = Instance(
        id=new_id(),
        name=name,
        provider=provider,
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
        ),
    )
    with budget.reserving(lab) as budget_usd:
        lab.ledger.add(instance, compiled.deployment, budget_usd)
    _launch(lab, instance, compiled.deployment, compiled.job)


def resume(lab: Lab, instance: Instance, deployment: Deployment) -> None:
    """Finish a launch that was cut short."""
    budget.require(lab)
    settings = deployment.settings or Settings()
    again = compile_for(
        lab, instance, deployment.engine, deployment.model, settings, True, deployment.id
    )
    _launch(lab, instance, deployment, again.job)


def move_deadline(lab: Lab, instance: Instance, deadline: float) -> None:
    """The reservation covers the later of the two until the move has been read back."""
    cloud, rental = lab.cloud(instance.provider), instance.rental
    assert rental

    def cover(until: float) -> float:
        lifetime_s = until - instance.created_at
        return cloud_plans.worst_case_usd(cloud, rental.most_usd_per_hour, lifetime_s)

    rental.reserved_usd = max(rental.reserved_usd, cover(deadline))
    with budget.reserving(lab) as budget_usd:
        lab.ledger.update_instance(instance, budget_usd)
    instance.deadline = cloud.move_deadline(instance, deadline)
    rental.reserved_usd = cover(instance.deadline)
    lab.ledger.update_instance(instance)


def _launch(lab: Lab, instance: Instance, deployment: Deployment, job: DeployJob) -> None:
    keeper.ensure(lab)
    try:
        lab.cloud(instance.provider).launch(
            instance, deployment, job, save=lambda: lab.ledger.update_instance(instance)
        )
    except NotLaunchedError:
        lab.ledger.withdraw(deployment)
        raise


def compile_for(
    lab: Lab,
    instance: Instance,
    engine: str,
    model: str,
    settings: Settings,
    skip_fit_check: bool,
    identity: str | None = None,
) -> Compiled:
    cloud = lab.cloud(instance.provider)
    kind = cloud.machine_type(instance.instance_type or "", instance.region)
    found = cloud_plans.outline(lab, cloud, kind, engine, model, settings)
    return cloud_plans.checked(
        lab, found, instance.name, engine, model, settings, skip_fit_check, identity
    )


def _settle_the_overdue(lab: Lab) -> None:
    """One that ended while this machine was off still holds its whole reservation."""
    for instance in lab.ledger.live():
        if instance.rental and (instance.deadline or 0) < time.time():
            look(lab, instance)
