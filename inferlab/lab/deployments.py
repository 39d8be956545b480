"""Compiles an engine, a model and settings into a job for a host. Starts nothing."""

import time
from dataclasses import dataclass

import msgspec

from inferlab.agent.commands import FreePort, ReadFacts, Which
from inferlab.agent.facts import Facts
from inferlab.agent.jobs import AnyStep, DeployJob, InstallPackage, Observe, Secret
from inferlab.agent.secrets import resolve
from inferlab.core.errors import LabError, unknown
from inferlab.core.nouns import Address, Deployment, new_id
from inferlab.core.settings import Settings
from inferlab.engines import ENGINES
from inferlab.engines.engine import MODELS, Engine, Launcher, Site
from inferlab.hosts.host import Host
from inferlab.lab.lab import Lab

DEPLOYABLE = [name for name, engine in ENGINES.items() if engine.launcher]


@dataclass(frozen=True)
class Compiled:
    deployment: Deployment
    job: DeployJob


def compile_deployment(
    lab: Lab, host: Host, instance: str, engine_name: str, model: str, settings: Settings
) -> Compiled:
    from inferlab.lab.weights import resolve_weights  # brings httpx, which a sweep does not need

    engine, launcher = _launchable(engine_name)
    facts = host.ask(ReadFacts())
    _check_settings(lab, engine, launcher, settings, facts)
    program, install = _program(host, launcher, settings, facts)
    weights, download = resolve_weights(model, launcher.formats, host, lab.cache)
    launch = launcher.launch(weights, settings, Site(program, host.ask(FreePort()), host.cache))
    deployment = Deployment(
        id=new_id(),
        created_at=time.time(),
        engine=engine.name,
        model=model,
        served_model=launch.served_model,
        address=Address(root=f"http://127.0.0.1:{launch.port}", api_key_env=settings.api_key_env),
        settings=settings,
        weights=weights,
        command=launch.command,
        host=msgspec.to_builtins(facts),
    )
    steps = [*install, *download, *launch.steps, Observe("read settings", [MODELS, *engine.paths])]
    return Compiled(deployment, DeployJob(instance, deployment.address.target(), steps))


def _launchable(name: str) -> tuple[Engine, Launcher]:
    if name not in ENGINES:
        raise unknown("engine", name, DEPLOYABLE)
    engine = ENGINES[name]
    if engine.launcher is None:
        raise LabError(
            f"inferlab can measure {name}, but cannot start it.",
            f"Start it yourself and use attach_endpoint, or choose {' or '.join(DEPLOYABLE)}.",
        )
    return engine, engine.launcher


def _check_settings(
    lab: Lab, engine: Engine, launcher: Launcher, settings: Settings, facts: Facts
) -> None:
    if refused := [name for name in settings.asked() if name not in launcher.honours]:
        raise LabError(
            f"{engine.name} cannot honour the setting {', '.join(refused)}.",
            f"Its settings are: {', '.join(sorted(launcher.honours))}.",
        )
    if settings.runtime == "docker":
        raise unknown(f"runtime for {engine.name}", settings.runtime, ["binary", "environment"])
    if settings.binary and settings.runtime == "environment":
        raise LabError("binary and runtime=environment contradict each other.", "Drop one.")
    if settings.binary:
        lab.config.check_binary(settings.binary)
    if settings.api_key_env:
        lab.config.check_variable(settings.api_key_env)
        resolve(Secret(settings.api_key_env))
    if (settings.gpus or 0) > len(facts.gpus):
        raise LabError(
            f"gpus is {settings.gpus}, and the host has {len(facts.gpus)} NVIDIA GPUs.",
            "Lower it, or leave it out.",
        )


def _program(
    host: Host, launcher: Launcher, settings: Settings, facts: Facts
) -> tuple[str, list[AnyStep]]:
    """The program to run, and the steps that install it."""
    must_exist = settings.binary or settings.runtime == "binary"
    if must_exist or not (settings.version or settings.runtime):
        wanted = settings.binary or launcher.program
        if found := host.ask(Which(wanted)):
            return found, []
        if must_exist:
            raise LabError(
                f"{wanted} is not a program on {host.label}.",
                "Check its path, or leave binary and runtime out so that inferlab installs one.",
            )
    version = (settings.version or launcher.version).lstrip("bv")
    build = "cuda" if facts.gpus and settings.gpus != 0 else "cpu"
    specs = [f"{launcher.package} =={version} {'cpu*' if facts.system == 'linux' else '*'}"]
    if build == "cuda":
        # The solver picks a CUDA release that the driver supports. With none, the CPU build
        # still runs, and the deployment says that the GPU is unused.
        other_version = [] if settings.version else [f"{launcher.package} * cuda*"]
        specs = [f"{launcher.package} =={version} cuda*", *other_version, *specs]
    prefix = host.cache / "engines" / f"{launcher.package}-{version}-{build}"
    install = InstallPackage(
        "install engine", launcher.package, specs, str(prefix), str(host.cache / "conda")
    )
    return str(prefix / "bin" / launcher.program), [install]
