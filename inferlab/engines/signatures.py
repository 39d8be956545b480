"""Log lines that name a cause, and what cures each."""

import re
from dataclasses import dataclass

from inferlab.core.nouns import Finding

MOST_FINDINGS = 4
_TERMINAL_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


@dataclass(frozen=True)
class Signature:
    code: str
    pattern: str
    cause: str
    cure: str


SIGNATURES = (
    Signature(
        "port_in_use",
        r"couldn't bind HTTP server socket|[Aa]ddress already in use",
        "The engine's port is already in use.",
        "Stop what listens there, or leave the port for inferlab to choose.",
    ),
    Signature(
        "disk_full",
        r"[Nn]o space left on device",
        "The disk is full.",
        "Free some space, or point INFERLAB_CACHE at a larger disk.",
    ),
    Signature(
        "bad_argument",
        r"error: invalid argument|error while handling argument|unknown (shorthand )?flag",
        "The engine does not accept one of its flags.",
        "Check args against this version's --help.",
    ),
    Signature(
        "bad_weights",
        r"gguf_init_from\w*: (failed|invalid)|data is not within the file bounds",
        "The weights file is damaged or incomplete.",
        "Download it again.",
    ),
    Signature(
        "unknown_architecture",
        r"unknown model architecture",
        "This build does not know the model's architecture.",
        "Ask for a newer version, or put a newer build on PATH.",
    ),
    Signature(
        "out_of_memory",
        r"cudaMalloc failed: out of memory|failed to allocate buffer for kv cache"
        r"|model requires more system memory",
        "The weights and the KV cache do not fit in memory.",
        "Lower slots or context, or use a smaller kv_dtype or quantisation.",
    ),
    Signature(
        "shared_context_full",
        r"Context size has been exceeded|failed to find a memory slot for batch of size",
        "The slots overfilled the context that they share.",
        "Give the pool slots x context tokens: drop -c and -kvu from args.",
    ),
    Signature(
        "prompt_too_long",
        r"exceeds the available context size",
        "A prompt was longer than one slot's context.",
        "Deploy with a larger context.",
    ),
    Signature(
        "prompt_truncated",
        r"truncating input prompt",
        "Ollama cut a prompt to fit its context, and answered as if nothing had happened.",
        "Deploy with a larger context.",
    ),
)


def readable(log: str) -> str:
    """Without the colours and spinners that engines write even to a file."""
    return _TERMINAL_CONTROL.sub("", log.replace("\r\n", "\n").replace("\r", "\n"))


def diagnose(log: str) -> list[Finding]:
    """In the order of the log, because the first error is usually the cause of the rest."""
    found = []
    for signature in SIGNATURES:
        if match := re.search(signature.pattern, log):
            start = log.rfind("\n", 0, match.start()) + 1
            line = log[max(start, match.start() - 100) :].partition("\n")[0]
            finding = Finding(
                code=signature.code,
                summary=signature.cause,
                evidence={"line": line[:300]},
                next_step=signature.cure,
            )
            found.append((match.start(), finding))
    return [finding for _, finding in sorted(found, key=lambda pair: pair[0])][:MOST_FINDINGS]
