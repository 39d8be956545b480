"""The checks that come before spending. `plan` reports them, and `checked` acts on them."""

from dataclasses import dataclass

from inferlab.agent.commands import ReadFacts
from inferlab.analysis.sizing import Sizing, size_deployment
from inferlab.analysis.sizing.setup import TENSOR_PARALLEL_ENGINES
from inferlab.core.errors import LabError
from inferlab.core.gpu_checks import ImageCheck
from inferlab.core.gpus import GPU_NAMES, GpuSpec, gpu_from_facts, gpu_named
from inferlab.core.nouns import Finding, check_price
from inferlab.core.plan import Plan
from inferlab.core.settings import Settings
from inferlab.engines.patches import Patch
from inferlab.engines.patches.turing import TURING
from inferlab.hosts.host import Host
from inferlab.lab.deployments import Compiled, compile_deployment, engine_for, planned_launch
from inferlab.lab.images import image_arch_finding
from inferlab.lab.lab import Lab
from inferlab.lab.shapes import shape_of

ARM_GPUS = ("T4G", "GB10")  # sold only beside an Arm CPU


@dataclass(frozen=True)
class Hardware:
    gpu: GpuSpec | None
    gpu_count: int
    architecture: str
    memory_mib: int | None = None
    swap_mib: int | None = None
    host: Host | None = None  # None for a GPU that is only named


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
) -> Plan:
    check_price(usd_per_hour)
    engine_for(lab, engine)
    if (gpu and (provider or host)) or (host_ram_gib and not gpu):
        raise LabError(
            "A plan is for a named gpu, with host_ram_gib, or for a real host.",
            "Give gpu, or provider and host, and not both.",
        )
    hardware = _named(gpu, settings, host_ram_gib) if gpu else _of(lab.machine(provider, host))
    sizing = _size(lab, hardware, engine, model, settings)
    capability = hardware.gpu.capability if hardware.gpu else None
    patch = _patch(sizing)
    launch = planned_launch(
        lab,
        engine,
        model,
        settings,
        gpu_count=hardware.gpu_count,
        patch=patch,
        capability=capability,
    )
    command, runtime, image = launch.command, launch.runtime, launch.image
    if hardware.host:  # only it knows whether Docker or a binary is there
        try:
            exact = compile_deployment(lab, hardware.host, "plan", engine, model, settings, patch)
        except LabError as error:
            sizing.findings.append(_refusal(error))
        else:
            command, image = exact.deployment.command or command, exact.image
            runtime = exact.deployment.runtime.kind if exact.deployment.runtime else runtime
    image_check = _check_image(lab, hardware, image, settings)
    if image_check:
        sizing.findings, image_check.findings = [*image_check.findings, *sizing.findings], []
    return Plan(
        **dict(sizing),
        summary=_summary(sizing, hardware),
        gpu=hardware.gpu.name if hardware.gpu else None,
        gpu_count=_gpus_in_use(hardware, engine, settings),
        usd_per_hour=usd_per_hour,
        runtime=runtime,
        command=command,
        image=image_check,
        next_step=f"Plan on its host, or name one of: {', '.join(GPU_NAMES)}."
        if gpu and not gpu_named(gpu)
        else "These are estimates. Nothing was started; create_instance starts it.",
    )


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
    engine_for(lab, engine)
    hardware = _of(host)
    sizing = _size(lab, hardware, engine, model, settings)
    compiled = compile_deployment(lab, host, instance, engine, model, settings, _patch(sizing))
    image_check = _check_image(lab, hardware, compiled.image, settings)
    findings = [*(image_check.findings if image_check else ()), *sizing.findings]
    for finding in () if skip_fit_check else findings:
        if finding.code in ("does_not_fit", "needs_swap", "image_lacks_arch"):
            raise LabError(
                f"{finding.code}: {finding.summary} Nothing was started.",
                f"{finding.next_step} If this estimate is wrong, skip_fit_check overrides it.",
            )
    deployment = compiled.deployment
    patched = deployment.runtime is not None and deployment.runtime.patch is not None
    deployment.needs_patch = sizing.needs_patch
    deployment.findings = [f for f in findings if not (patched and f.code == "needs_patch")]
    return compiled


def _named(name: str, settings: Settings, host_ram_gib: float | None) -> Hardware:
    gpu = gpu_named(name) or GpuSpec(name[:80], None, None, None)
    architecture = "aarch64" if gpu.name in ARM_GPUS else "x86_64"
    memory_mib = round(host_ram_gib * 1024) if host_ram_gib else None
    return Hardware(gpu, settings.gpus or 1, architecture, memory_mib)


def _of(host: Host) -> Hardware:
    facts = host.ask(ReadFacts())
    gpu = gpu_from_facts(facts.gpus[0], facts.memory_mib) if facts.gpus else None
    return Hardware(
        gpu, len(facts.gpus), facts.architecture, facts.memory_mib, facts.swap_mib, host
    )


def _gpus_in_use(hardware: Hardware, engine: str, settings: Settings) -> int:
    if settings.gpus is not None:
        return min(settings.gpus, hardware.gpu_count)
    return min(1, hardware.gpu_count) if engine in TENSOR_PARALLEL_ENGINES else hardware.gpu_count


def _size(lab: Lab, hardware: Hardware, engine: str, model: str, settings: Settings) -> Sizing:
    return size_deployment(
        shape_of(lab, hardware.host, model, engine),
        engine,
        settings,
        hardware.gpu,
        gpu_count=_gpus_in_use(hardware, engine, settings),
        host_memory_mib=hardware.memory_mib,
        swap_mib=hardware.swap_mib,
    )


def _patch(sizing: Sizing) -> Patch | None:
    return TURING if sizing.needs_patch else None


def _check_image(
    lab: Lab, hardware: Hardware, image: str | None, settings: Settings
) -> ImageCheck | None:
    if image is None or hardware.gpu is None or settings.gpus == 0:
        return None
    return image_arch_finding(image, hardware.architecture, hardware.gpu.capability, lab.cache)


def _refusal(error: LabError) -> Finding:
    return Finding(
        code="would_be_refused",
        summary=f"create_instance would refuse this now. {error.cause}",
        evidence={},
        next_step=error.next_step,
    )


def _summary(sizing: Sizing, hardware: Hardware) -> str:
    where = hardware.gpu.name if hardware.gpu else "the CPU"
    if sizing.fits is None:
        lacking = f" Missing: {'; '.join(sizing.missing)}." if sizing.missing else ""
        return f"Whether it fits on {where} is unknown.{lacking}"
    if not sizing.fits:
        return f"It does not fit on {where}."
    low, high = sizing.user_tok_s_low, sizing.user_tok_s_high
    speed = f", at {low:g} to {high:g} tokens a second for one user" if low and high else ""
    return f"It fits on {where}{speed}."
