"""Finding a service that the ledger does not know."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from inferlab.core.nouns import Instance, Rental
from inferlab.providers.cloudrun import names
from inferlab.providers.cloudrun.errors import GoogleError
from inferlab.providers.cloudrun.project import TIMEOUT_S, Project
from inferlab.providers.cloudrun.service import require_ours
from inferlab.providers.cloudrun.shapes import GPU_REGIONS


def named(project: Project, name: str) -> list[Instance]:
    """By its id or its instance's name. The default region is tried first."""

    def in_region(region: str) -> list[Instance]:
        there = project.in_region(region)
        with there.explaining("list services"):
            listed = list(
                there.services.list_services(parent=there.location, timeout=TIMEOUT_S, retry=None)
            )
        return [
            Instance(
                id=require_ours(service).labels.get(names.ID_LABEL, ""),
                name=name,
                provider="cloudrun",
                created_at=0,
                deadline=None,
                region=region,
                rental=Rental(
                    account=project.id,
                    most_usd_per_hour=0,
                    reserved_usd=0,
                    terms={"service": service_id},
                    launched=True,
                ),
            )
            for service in listed
            if name
            in (
                service_id := service.name.rpartition("/")[2],
                service.annotations.get(names.NAME_ANNOTATION),
            )
        ]

    if found := in_region(project.region):
        return found
    with ThreadPoolExecutor() as threads:
        searches = [threads.submit(in_region, r) for r in GPU_REGIONS if r != project.region]
    found = []
    for search in searches:
        with suppress(GoogleError):  # a region that the project may not use
            found += search.result()
    return found
