"""What was recorded about a run, as text that can be set beside another's. None is unknown."""

import re
import shlex
from collections import Counter
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from inferlab.core.comparison import Subject
from inferlab.core.nouns import Deployment, Observed, Run

Facts = dict[str, str | None]

NONE = "none"
DEFAULT = "default"
_QUANTISED = re.compile(
    r"(?<![A-Z0-9])(I?Q\d(?:_[A-Z0-9]+)*|W\d+A\d+|(?:NV|MX)?FP[48]|INT[48]|[48]-?BIT|AWQ|GPTQ)"
    r"(?![A-Z0-9])"
)
_TYPE_NAMES = {"bfloat16": "BF16", "float16": "F16", "half": "F16", "float32": "F32"}
_NO_GRAPHS = {"--enforce-eager", "--disable-cuda-graph", "--disable-decode-cuda-graph"}
_PATTERN = ("requests_per_user", "seconds", "burst", "pause_s", "max_in_flight")


def facts_of(subject: Subject) -> Facts:
    """A fact that does not apply to this kind of run is absent."""
    asked = _questions(subject) if subject.is_eval else _workload(subject)
    return setup_of(subject) | asked


def setup_of(subject: Subject) -> Facts:
    """What served the requests."""
    run = subject.run
    deployment = run.deployment
    weights, runtime = deployment.weights, deployment.runtime
    seen = deployment.observed or Observed()
    asked: dict[str, Any] = dict(deployment.settings or {})
    ours = DEFAULT if asked else None  # of a server that is not ours, no default can be assumed
    facts = {
        "engine": deployment.engine,
        "model": weights.name if weights else deployment.model,
        "precision": _precision(deployment),
        "slots": seen.slots or asked.get("slots"),
        "drafter": _drafter(subject),
        "context": seen.context or asked.get("context"),
        "kv_dtype": seen.kv_dtype or asked.get("kv_dtype") or ours,
        "cuda_graphs": _cuda_graphs(deployment),
        **_machine(run),
        "version": seen.version or asked.get("version"),
        "build": seen.build,
        "backend": seen.backend,
        "image": runtime and (runtime.image or NONE),
        "patch": runtime and (runtime.patch or NONE),
        "revision": weights and weights.revision,
        "dtype": asked.get("dtype") or ours,
        "memory_fraction": asked.get("memory_fraction") or ours,
        "gpus_used": ours if asked.get("gpus") is None else asked["gpus"],
        "args": ours and (shlex.join(asked["args"]) or NONE),
        "env": ours and (shlex.join(map("=".join, sorted(asked["env"].items()))) or NONE),
        "usd_per_hour": run.instance.usd_per_hour,
    }
    return {name: _text(value) for name, value in facts.items()}


def same_setup(first: Subject, second: Subject) -> bool:
    """Too little is known of a server that is not ours to tell it by anything but its address."""
    one, other = first.run.deployment, second.run.deployment
    if one.id == other.id:
        return True
    told_apart = one.settings is None and one.address.url != other.address.url
    return not told_apart and setup_of(first) == setup_of(second)


def bits(precision: str) -> float | None:
    """Of each weight, to the nearest whole bit that the name gives."""
    if precision in ("AWQ", "GPTQ"):
        return None  # either comes in 4 bits and in 8
    return float(found[0]) if (found := re.search(r"\d+", precision)) else None


def _text(value: object) -> str | None:
    if isinstance(value, bool):
        return "on" if value else "off"
    return None if value in (None, "") else f"{value:g}" if type(value) is float else str(value)


def _precision(deployment: Deployment) -> str | None:
    weights, settings = deployment.weights, deployment.settings
    if weights and weights.quantisation:
        return weights.quantisation.upper()
    flags = " ".join(settings.args) if settings else ""
    if method := re.search(r"(?:--quantization|--isq|(?<!\S)-q)[ =](\S+)", flags):
        return method[1].upper()
    if named := _QUANTISED.findall(deployment.model.rpartition("/")[2].upper()):
        return str(next(filter(bits, named), named[0]))
    if weights is None or weights.format != "safetensors":
        return None
    return _TYPE_NAMES.get((settings and settings.dtype) or "", "as published")


def _drafter(subject: Subject) -> str | None:
    """Ollama drafts without being asked, which shows only in its log."""
    deployment = subject.run.deployment
    if named := deployment.settings and deployment.settings.drafter:
        return named
    found = [
        finding.evidence.get("drafter")
        for finding in (*deployment.findings, *subject.run.findings, *subject.result.findings)
        if finding.code == "speculative_decoding"
    ]
    if named := next(filter(None, [deployment.startup.get("drafter"), *found]), None):
        return PurePath(named).name
    counted = [level.engine_counters.get("draft_tokens") for level in subject.result.levels]
    if found or any(counted):
        return "on"
    return NONE if deployment.settings or 0 in counted else None


def _cuda_graphs(deployment: Deployment) -> bool | str | None:
    if (settings := deployment.settings) is None:
        return None
    if _NO_GRAPHS.intersection(settings.args):
        return False
    return DEFAULT if settings.cuda_graphs is None else settings.cuda_graphs


def _machine(run: Run) -> dict[str, object]:
    instance, host = run.instance, run.deployment.host or {}
    gpus = Counter(gpu["name"] for gpu in host.get("gpus", []))
    cards = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in gpus.items())
    where = instance.host or instance.instance_type
    if instance.provider == "local":
        where = run.load_host.get("label")
    return {
        "host": where or urlsplit(run.deployment.address.root).hostname,
        # Cloud Run tells nothing of its machine, but a shape is named after its GPU.
        "gpu": (cards or NONE) if host else instance.instance_type,
        "driver": host.get("driver") or (NONE if host and not gpus else None),
        "cpu": host.get("cpu"),
        "cores": host.get("cores"),
        "region": instance.region,
    }


def _workload(subject: Subject) -> Facts:
    run, workload = subject.run, subject.run.workload
    own = workload.get("prompts_file") or workload.get("trace_file")
    system = workload.get("system_prompt")
    pattern = [f"{name} {_text(workload[name])}" for name in _PATTERN if workload.get(name)]
    if workload.get("rates") or workload.get("max_rate"):
        pattern.append(f"arrival {workload.get('arrival')}")
    if workload.get("trace_file"):
        pattern.append(f"trace_speed {_text(workload.get('trace_speed'))}")
    whole = "prompts_file" in workload  # another tool's file has only some of our fields
    facts = {
        "source": run.kind if run.kind in ("imported", "scale_out") else "measured",
        "thinking": _thinking(subject),
        "prompts": PurePath(own).name if own else "built-in" if whole else None,
        "output_tokens": workload.get("output_tokens"),
        "output_length": workload.get("output_length"),
        "reuse_prompts": workload.get("reuse_prompts"),
        "shared_prefix_tokens": workload.get("shared_prefix_tokens"),
        "system_prompt": NONE if system == "" else system,
        "temperature": workload.get("temperature"),
        "pattern": ", ".join(pattern) or (DEFAULT if whole else None),
        "warmup": workload.get("warmup"),
        "client": run.load_host.get("label") if whole else None,
    }
    if own:
        facts["prompts_sha256"] = subject.prompts_sha256
    return {name: _text(value) for name, value in facts.items()}


def _questions(subject: Subject) -> Facts:
    quality = subject.result.quality
    facts = {
        "suite": quality and PurePath(quality.suite).name,
        "questions": quality and quality.questions,
        "questions_sha256": quality and ",".join(h[:12] for h in quality.data_sha256.values()),
        "eval_thinking": _thinking(subject),
        "eval_output_tokens": subject.run.workload.get("output_tokens"),
    }
    return {name: _text(value) for name, value in facts.items()}


def _thinking(subject: Subject) -> bool | None:
    unasked = any(finding.code == "thinking_on" for finding in subject.result.findings)
    return unasked or subject.run.workload.get("thinking")
