"""The plan for a machine that does not exist yet. What it lacks, inferlab adds where it can."""

from dataclasses import dataclass
from math import ceil

from inferlab.core.errors import LabError
from inferlab.core.gpu_checks import ImageCheck
from inferlab.core.nouns import Finding
from inferlab.core.offers import MachineType
from inferlab.core.orders import Needs, Order
from inferlab.core.plan import Plan
from inferlab.core.settings import Settings
from inferlab.core.sizing import Sizing
from inferlab.engines.engine import PythonPackage
from inferlab.lab import plans
from inferlab.lab.deployments import Compiled, Planned, compile_unseen, engine_for, planned_launch
from inferlab.lab.hardware import Hardware, of_type
from inferlab.lab.lab import Lab
from inferlab.lab.runtimes import Machine
from inferlab.providers.cloud import Cloud

WORKING_MINUTES = 60.0  # that the default lifetime leaves after the install
GIB_PER_BUILD_JOB = 2.5


@dataclass(frozen=True)
class Outline:
    """All that can be said with no machine and no download."""

    hardware: Hardware
    sizing: Sizing
    launch: Planned
    image: ImageCheck | None
    machine: Machine
    needs: Needs
    install_minutes: float
    cured: set[str]  # the codes of findings that the install puts right

    @property
    def default_minutes(self) -> float:
        return self.install_minutes + WORKING_MINUTES


def plan(
    lab: Lab, provider: str, order: Order, engine: str, model: str, settings: Settings
) -> Plan:
    cloud = lab.cloud(provider)
    kind = cloud.machine_type_to_plan(type_in(order), order.region)
    found = outline(lab, cloud, kind, engine, model, settings)
    result = plans.report(found.sizing, found.hardware, found.launch, found.image, found.cured)
    result.install_minutes, result.priced_at = found.install_minutes, kind.priced_at
    if prices := cloud.prices(order, kind, found.needs):
        result.usd_per_hour = round(prices[0], 4)
        result.worst_case_usd = worst_case_usd(cloud, prices[1], found.default_minutes * 60)
    if kind.recorded:
        result.findings.append(
            Finding(
                code="recorded_price",
                summary="The cloud could not be asked, so this is from inferlab's own table.",
                evidence={"priced_at": kind.priced_at},
                next_step="list_offers gives today's prices, or says why it cannot.",
            )
        )
    return result


def type_in(order: Order) -> str:
    if not order.instance_type:
        raise LabError("A cloud needs an instance_type.", "list_offers shows them, with prices.")
    return order.instance_type


def worst_case_usd(cloud: Cloud, most_usd_per_hour: float, lifetime_s: float) -> float:
    return ceil(most_usd_per_hour * (lifetime_s + cloud.overrun_s) / 3600 * 1e4) / 1e4


def outline(
    lab: Lab, cloud: Cloud, kind: MachineType, engine: str, model: str, settings: Settings
) -> Outline:
    launcher = engine_for(lab, engine).launcher
    hardware = of_type(kind, engine, settings)
    sizing = plans.size(lab, hardware, engine, model, settings)
    patch, capability = plans.patch_for(sizing), kind.gpu.capability
    launch = planned_launch(
        lab, engine, model, settings, gpu_count=kind.gpu_count, patch=patch, capability=capability
    )
    image = plans.check_image(lab, hardware, launch.image, sizing)
    findings = {finding.code: finding for finding in sizing.findings}
    swap_gib, jobs, build_minutes, cured = 0, 0, 0.0, set()
    if swap := findings.get("needs_swap"):
        swap_gib = ceil(sizing.host_ram_gib or 0) + 4
        swap.next_step = f"inferlab adds {swap_gib} GiB of swap. A larger type would need none."
        cured.add(swap.code)
    source = launcher.image.source if launcher and launcher.image and not settings.image else None
    if source and (lacking := findings.get("image_lacks_arch")):
        jobs = max(1, min(kind.vcpus * 3 // 4, int(kind.memory_mib / 1024 / GIB_PER_BUILD_JOB)))
        build_minutes = ceil(source.job_minutes / jobs)
        lacking.next_step = (
            f"inferlab builds it from source on the machine, which bills for about "
            f"{build_minutes} minutes more at each launch. Or: {lacking.next_step}"
        )
        cured.add(lacking.code)
    needs = Needs(
        weights_gb=sizing.weights_gib * 1.074 if sizing.weights_gib else None,
        heavy=bool(launcher and isinstance(launcher.package, PythonPackage)),
        patch=bool(patch),
        swap_gib=swap_gib,
        build_minutes=build_minutes,
    )
    gpus = kind.gpu_count if settings.gpus is None else settings.gpus
    machine = Machine(cloud.machine_cache, gpus, capability, swap_gib=swap_gib, build_jobs=jobs)
    minutes = cloud.install_minutes(kind, needs)
    return Outline(hardware, sizing, launch, image, machine, needs, minutes, cured)


def checked(
    lab: Lab,
    found: Outline,
    instance: str,
    engine: str,
    model: str,
    settings: Settings,
    skip_fit_check: bool,
    identity: str | None = None,
) -> Compiled:
    if settings.api_key_env:
        raise LabError(
            "api_key_env cannot be used in a cloud: the key's value would have to travel there.",
            "Leave it out. The engine is private without one.",
        )
    plans.refuse(found.sizing, skip_fit_check, found.cured)
    patch = plans.patch_for(found.sizing)
    compiled = compile_unseen(
        lab, found.machine, instance, engine, model, settings, patch, identity
    )
    return plans.annotated(compiled, found.sizing)
