"""The checks that come before spending. `plan` reports them, and `checked` acts on them."""

from collections.abc import Collection, Iterator, Mapping
from math import ceil
from typing import Any

from inferlab.analysis.sizing import size_deployment
from inferlab.core.catalog import did_you_mean
from inferlab.core.errors import LabError
from inferlab.core.gpu_checks import ImageCheck
from inferlab.core.gpus import GPU_NAMES, gpu_named
from inferlab.core.nouns import Deployment, Finding, check_price
from inferlab.core.orders import Order
from inferlab.core.plan import Plan
from inferlab.core.settings import Settings
from inferlab.core.sizing import Sizing
from inferlab.engines import ENGINES
from inferlab.engines.engine import CondaPackage, Engine
from inferlab.engines.patches import Patch
from inferlab.engines.patches.turing import TURING
from inferlab.hosts.host import Host
from inferlab.lab.deployments import (
    Compiled,
    Planned,
    compile_deployment,
    engine_for,
    planned_launch,
)
from inferlab.lab.hardware import Hardware, hardware_findings, memory_in_use, named, on_host
from inferlab.lab.images import image_arch_finding
from inferlab.lab.lab import Lab
from inferlab.lab.runtimes import version_of
from inferlab.lab.shapes import shape_of

MOST_RAM_GIB = 100_000
REFUSING = ("does_not_fit", "needs_swap", "image_lacks_arch")
WOULD_FAIL = {*REFUSING, "would_be_refused", "dtype_unsupported", "kv_dtype_unsupported"}
WOULD_FAIL |= {"context_too_long", "gpu_too_old", "gpu_in_use"}


def plan(
    lab: Lab,
    *,
    engine: str,
    model: str,
    settings: Settings,
    gpu: str | None = None,
    host_ram_gib: float | None = None,
    provider: str | None = None,
    host: str | None = None,
    usd_per_hour: float | None = None,
    order: Order | None = None,
) -> Plan:
    check_price(usd_per_hour)
    known = engine_for(lab, engine)
    order = order or Order()
    if (gpu and (provider or host)) or (host_ram_gib and not gpu):
        raise LabError(
            "A plan is for a named gpu, with host_ram_gib, or for a real host.",
            "Give gpu, or provider and host, and not both.",
        )
    if host_ram_gib is not None and not 0 < host_ram_gib <= MOST_RAM_GIB:
        raise LabError(
            f"host_ram_gib must be above 0, and at most {MOST_RAM_GIB:,}.", "Give it in GiB."
        )
    if (place := lab.provider_for(provider, host, order, usd_per_hour)) in lab.clouds:
        from inferlab.lab import cloud_plans  # which builds on this file

        result = cloud_plans.plan(lab, cloud_plans.Ask(place, order, engine, model, settings))
        if result.worst_case_usd:
            result.summary += (
                f" Left to its default deadline, {result.ttl_minutes:g} minutes after it is "
                f"created, it costs at most ${ceil(result.worst_case_usd * 100) / 100:,.2f}."
            )
    else:
        if gpu:
            hardware = named(gpu, settings, host_ram_gib)
        else:
            hardware = on_host(lab.machine(provider, host), known, settings)
        result = _plan_on(lab, hardware, known, model, settings)
        result.usd_per_hour = usd_per_hour
    if gpu and not gpu_named(gpu):
        result.next_step = f"Plan on its host, or name one of: {', '.join(GPU_NAMES)}."
    if result.weights_gib is None:
        result.next_step = f"{did_you_mean(model)}{result.next_step}"
    return result


def _plan_on(lab: Lab, hardware: Hardware, engine: Engine, model: str, settings: Settings) -> Plan:
    sizing = size(lab, hardware, engine, model, settings)
    capability = hardware.gpu.capability if hardware.gpu else None
    patch = patch_for(sizing)
    launch = planned_launch(
        lab,
        engine.name,
        model,
        settings,
        gpu_count=hardware.present,
        patch=patch,
        capability=capability,
    )
    if hardware.host:  # only it knows whether Docker or a binary is there
        try:
            exact = compile_deployment(
                lab, hardware.host, "plan", engine.name, model, settings, patch
            )
        except LabError as error:
            sizing.findings.append(_refusal(error))
        else:
            command, runtime = exact.deployment.command, exact.deployment.runtime
            launch = Planned(command or "", exact.image, runtime.kind if runtime else "")
            if launch.runtime == "environment" and hardware.gpu is None:
                sizing.findings += _slow_build(engine, settings, exact.deployment.host or {})
    image_check = check_image(lab, hardware, launch.image, sizing)
    sizing.findings += memory_in_use(hardware)
    return report(sizing, hardware, launch, image_check)


def report(
    sizing: Sizing,
    hardware: Hardware,
    launch: Planned,
    image: ImageCheck | None,
    cured: Collection[str] = (),
) -> Plan:
    codes = [finding.code for finding in obstacles(sizing, cured)]
    then = "Follow the findings, and plan again" if codes else "create_instance starts it"
    return Plan(
        **dict(sizing),
        summary=_summary(sizing, hardware, codes),
        gpu=hardware.gpu.name if hardware.gpu else None,
        gpu_count=hardware.in_use,
        usd_per_hour=None,
        runtime=launch.runtime,
        command=launch.command,
        image=image,
        next_step=f"These are estimates, and nothing was started. {then}.",
    )


def obstacles(sizing: Sizing, cured: Collection[str] = ()) -> list[Finding]:
    return [f for f in sizing.findings if f.code in WOULD_FAIL and f.code not in cured]


def checked(
    lab: Lab,
    host: Host,
    instance: str,
    engine: str,
    model: str,
    settings: Settings,
    skip_fit_check: bool,
) -> Compiled:
    """A deployment that is ready to start, patched if it must be, unless it cannot work."""
    known = engine_for(lab, engine)
    hardware = on_host(host, known, settings)
    sizing = size(lab, hardware, known, model, settings)
    compiled = compile_deployment(lab, host, instance, engine, model, settings, patch_for(sizing))
    check_image(lab, hardware, compiled.image, sizing)
    refuse(sizing, skip_fit_check)
    annotated(compiled.deployment, sizing)
    return compiled


def refuse(sizing: Sizing, skip_fit_check: bool, cured: Collection[str] = ()) -> None:
    for finding in () if skip_fit_check else sizing.findings:
        if finding.code in REFUSING and finding.code not in cured:
            raise LabError(
                f"{finding.code}: {finding.summary} Nothing was started.",
                f"{finding.next_step} If this estimate is wrong, skip_fit_check overrides it.",
            )


def annotated(deployment: Deployment, sizing: Sizing) -> Deployment:
    patched = deployment.runtime is not None and deployment.runtime.patch is not None
    deployment.needs_patch, deployment.ceiling_tok_s = sizing.needs_patch, sizing.ceiling_tok_s
    deployment.findings = [f for f in sizing.findings if not (patched and f.code == "needs_patch")]
    return deployment


def size(lab: Lab, hardware: Hardware, engine: Engine, model: str, settings: Settings) -> Sizing:
    sizing = size_deployment(
        shape_of(lab, hardware.host, model, engine),
        engine,
        settings,
        hardware.gpu,
        gpu_count=hardware.in_use,
        host_memory_mib=hardware.memory_mib,
        swap_mib=hardware.swap_mib,
        others=ENGINES.values(),
    )
    if hardware.gpu and hardware.gpu.capability is None and sizing.dtype == "bfloat16":
        sizing.dtype = None  # an old GPU would compute in float16
    sizing.findings += hardware_findings(hardware, engine, settings)
    return sizing


def patch_for(sizing: Sizing) -> Patch | None:
    return TURING if sizing.needs_patch else None


def check_image(
    lab: Lab, hardware: Hardware, image: str | None, sizing: Sizing
) -> ImageCheck | None:
    """What it finds goes first among the sizing's findings."""
    if image is None or hardware.gpu is None:
        return None
    check = image_arch_finding(image, hardware.architecture, hardware.gpu.capability, lab.cache)
    sizing.findings, check.findings = [*check.findings, *sizing.findings], []
    return check


def _slow_build(engine: Engine, settings: Settings, host: Mapping[str, Any]) -> Iterator[Finding]:
    """Only of the one build that was seen. Any other is judged by its log, once it has started."""
    launcher = engine.launcher
    if not (launcher and isinstance(launcher.package, CondaPackage)):
        return
    seen = host["system"] == "linux" and version_of(launcher, settings) == launcher.version
    lacks = launcher.package.cpu_build_lacks if seen else ()
    if missing := [name for name in host["vector_instructions"] if name in lacks]:
        yield Finding(
            code="slow_build",
            summary=f"inferlab would install conda-forge's build of {engine.name}, which does not "
            f"use this CPU's {', '.join(missing)}. It is slower than the engine can be, so do not "
            "rank engines by it.",
            evidence={"missing": missing},
            next_step="Put a build made for this CPU, such as the engine's own release, on PATH; "
            "or name one with the binary setting.",
        )


def _refusal(error: LabError) -> Finding:
    return Finding(
        code="would_be_refused",
        summary=f"create_instance would refuse this now. {error.cause}",
        evidence={},
        next_step=error.next_step,
    )


def _summary(sizing: Sizing, hardware: Hardware, obstacles: list[str]) -> str:
    if sizing.fits is False:
        return f"It does not fit on {hardware}."
    but = f" As it stands it would not start: see {', '.join(obstacles)}." if obstacles else ""
    if sizing.fits is None:
        lacking = f" Missing: {'; '.join(sizing.missing)}." if sizing.missing else " See findings."
        return f"Whether it fits on {hardware} is unknown.{lacking}{but}"
    low, high = sizing.user_tok_s_low, sizing.user_tok_s_high
    speed = f", at {low:g} to {high:g} tokens a second for one user" if low and high else ""
    offload = f", with {sizing.cpu_offload_gib:g} GiB in RAM" if sizing.cpu_offload_gib else ""
    return f"It fits on {hardware}{offload}{speed}.{but}"
