"""Reasons to doubt one level's figures. Each is a pure function that gives a finding or None."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inferlab.agent.records import Record
from inferlab.analysis import failures
from inferlab.analysis.levels import MS, Sample
from inferlab.analysis.stats import mean, median, ratio, tidy
from inferlab.core.nouns import Finding
from inferlab.core.results import Level
from inferlab.core.workload import Workload

BUSY_CLIENT_SHARE = 0.9
LATE_LOOP_S = 0.010
STALL_S = 0.25
UNSTABLE_SPREAD = 0.15
SHORT_SHARE = 0.98
CACHED_SHARE = 0.1
TEMPLATE_TOKENS = 32  # allowed for a chat template whose size we could not measure
CHUNKS_PER_READ = 4
IMPOSSIBLE_TPOT_S = 0.0001


@dataclass(frozen=True)
class Case:
    """A level, with what was asked of it."""

    sample: Sample
    level: Level
    workload: Workload
    context: int | None = None
    template_tokens: int | None = None


def client_bound(case: Case) -> Finding | None:
    trials, level = case.sample.trials, case.level
    cpu = max((t.client_cpu_share for t in trials if t.seconds > STALL_S), default=0.0)
    lag_s = max(trial.loop_lag_p90_s for trial in trials)
    stall_s = max(trial.loop_lag_max_s for trial in trials)
    late = lag_s > max(LATE_LOOP_S, (level.ttft_p50_ms or 0) / MS / 20)
    stalled = stall_s > max(STALL_S, (level.ttft_p99_ms or 0) / MS / 2)
    if cpu < BUSY_CLIENT_SHARE and not late and not stalled:
        return None
    return Finding(
        code="client_bound",
        summary="The load generator fell behind: latency reads high, and throughput may read low.",
        evidence={
            "client_cpu_share": tidy(cpu),
            "loop_lag_p90_ms": tidy(lag_s, MS),
            "loop_lag_max_ms": tidy(stall_s, MS),
        },
        next_step="Use fewer users, or a machine with a faster core."
        if cpu >= BUSY_CLIENT_SHARE
        else "It was kept waiting for the CPU: stop other work, or leave it a core.",
    )


def request_failures(case: Case) -> Finding | None:
    failed = case.sample.failed
    if not failed:
        return None
    counts = Counter(map(failures.label, failed))
    commonest = counts.most_common(1)[0][0]
    example = next(record for record in failed if failures.label(record) == commonest)
    return Finding(
        code="request_failures",
        summary=f"{len(failed)} of {case.level.requests} requests failed, and are left out of the "
        f"timings. Most often {failures.cause(example)}.",
        evidence={
            "failure_rate": tidy(len(failed) / case.level.requests),
            "causes": dict(counts.most_common(5)),
        },
        next_step=failures.cure(example),
    )


def early_stop(case: Case) -> Finding | None:
    counted = [record for record in case.sample.good if not record.tokens_estimated]
    # An estimate says little about length, but the server's reason for stopping does.
    stopped = [r for r in case.sample.good if r.tokens_estimated and r.finish_reason != "length"]
    got = sum(min(record.output_tokens, record.asked_tokens) for record in counted + stopped)
    asked = sum(record.asked_tokens for record in counted + stopped)
    if case.workload.output_length != "fixed" or got >= SHORT_SHARE * asked:
        return None
    short = [record for record in counted + stopped if record.output_tokens < record.asked_tokens]
    full_context = all(record.finish_reason == "length" for record in short)
    return Finding(
        code="early_stop",
        summary=f"Replies ended early, at {got / asked:.0%} of the length asked for, so this is "
        "less work than another engine may do.",
        evidence={
            "short_replies": len(short),
            "mean_output_tokens": tidy(mean(record.output_tokens for record in case.sample.good)),
            "asked_tokens": tidy(mean(record.asked_tokens for record in case.sample.good)),
        },
        next_step="The engine ran out of context, or has its own cap: raise it."
        if full_context
        else "This engine cannot be made to go on. Lower output_tokens, or measure every engine "
        "with output_length=natural.",
    )


def cap_ignored(case: Case) -> Finding | None:
    long = [
        record
        for record in case.sample.good
        if not record.tokens_estimated and record.output_tokens > record.asked_tokens * 1.05 + 2
    ]
    if not long:
        return None
    return Finding(
        code="cap_ignored",
        summary="Replies ran past output_tokens, so this is more work than another engine may do.",
        evidence={"long_replies": len(long), "longest": max(r.output_tokens for r in long)},
        next_step="Set an output limit on the server's side.",
    )


def prompt_truncated(records: Sequence[Record], context: int | None) -> Finding | None:
    cut = [
        record
        for record in records
        if record.input_tokens is not None
        and not record.least_input_tokens <= record.input_tokens < (context or 2**63)
    ]
    if not cut:
        return None
    return Finding(
        code="prompt_truncated",
        summary=f"The engine cut prompts to {cut[0].input_tokens} tokens and answered as if "
        "nothing had happened. The figures are for that length, not the one sent.",
        evidence={
            "requests": len(cut),
            "counted_tokens": cut[0].input_tokens,
            "sent_at_least": max(cut[0].least_input_tokens, cut[0].input_tokens or 0),
            "context": context,
        },
        next_step="Deploy with a larger context (for Ollama, OLLAMA_CONTEXT_LENGTH), or send "
        "shorter prompts.",
    )


def input_length(case: Case) -> Finding | None:
    """Truncation, or else a length that could not be met or checked."""
    if truncated := prompt_truncated(case.sample.good, case.context):
        return truncated
    asked, got = case.level.input_tokens_asked, case.level.input_tokens
    if not asked or not case.sample.good or (got and abs(got - asked) <= max(4, asked / 20)):
        return None
    return Finding(
        code="input_length_missed",
        summary=f"Prompts had {got:g} tokens, not the {asked} asked for."
        if got
        else f"The server does not count prompt tokens, so {asked} is only an estimate.",
        evidence={"asked": asked, "counted": got},
        next_step="The system message, template and question alone are longer: raise input_tokens."
        if got and got > asked
        else "Compare this run only with runs whose input_tokens are alike.",
    )


def tokens_estimated(records: Sequence[Record]) -> Finding | None:
    if not (count := sum(record.tokens_estimated for record in records)):
        return None
    return Finding(
        code="tokens_estimated",
        summary="The server sent no usage, so tokens, speeds and cost per token are estimates.",
        evidence={
            "requests": count,
            "method": "one token a chunk; one per 4 characters where chunks average over 8",
        },
        next_step="Use a version of the server, or of its proxy, that honours include_usage.",
    )


def tpot_estimated(case: Case) -> Finding | None:
    timed = [record for record in case.sample.good if record.tpot_s is not None]
    guessed = [r for r in timed if r.first_chunk_estimated and not r.tokens_estimated]
    share = mean(record.first_chunk_tokens / record.output_tokens for record in guessed)
    if len(guessed) * 2 <= len(timed) or not any(r.first_chunk_tokens > 1 for r in guessed):
        return None
    return Finding(
        code="tpot_estimated",
        summary="The first chunk held several tokens and no count, so TPOT and user_tok_s rest on "
        "an estimate from its length.",
        evidence={"first_chunk_share": tidy(share)},
        next_step="Longer replies make the first chunk matter less.",
    )


def buffered_stream(case: Case) -> Finding | None:
    long_enough = [record for record in case.sample.good if record.output_tokens >= 8]
    # A client that has fallen behind also finds many chunks in a read.
    our_doing = client_bound(case) is not None

    def held_back(record: Record) -> bool:
        writing_s = (record.tpot_s or 0.0) * record.output_tokens
        at_once = (record.tpot_s or 0.0) < IMPOSSIBLE_TPOT_S and writing_s < (
            record.ttft_s or 0
        ) / 4
        return at_once or (not our_doing and record.chunks >= CHUNKS_PER_READ * record.reads > 0)

    held = [record for record in long_enough if held_back(record)]
    if len(held) * 2 <= len(long_enough):
        return None
    return Finding(
        code="buffered_stream",
        summary="Tokens came in lumps, not as they were made. TTFT, TPOT and user_tok_s are "
        "unreliable; throughput and response time hold.",
        evidence={
            "requests": len(held),
            "tokens_per_read": tidy(median(ratio(r.output_tokens, r.reads) for r in held)),
        },
        next_step="Turn off buffering in the proxy (nginx: proxy_buffering off), or attach the "
        "engine itself.",
    )


def cache_hits(case: Case) -> Finding | None:
    sample, workload = case.sample, case.workload
    on_purpose = workload.reuse_prompts or workload.shared_prefix_tokens > 0
    # Every prompt shares its template and system message, here as in real use.
    common = case.template_tokens or len(workload.system_prompt) // 3 + TEMPLATE_TOKENS
    beyond_common = (sample.cached_tokens or 0) - (common + 4) * len(sample.good)
    unreported = on_purpose and sample.cached_tokens is None and sample.good
    if not unreported and (not sample.good or beyond_common <= CACHED_SHARE * sample.input_tokens):
        return None
    rate = case.level.cache_hit_rate
    share = "An unreported share" if rate is None else f"{rate:.0%}"
    return Finding(
        code="cache_hits",
        summary=f"{share} of prompt tokens came from the engine's cache, which lowers TTFT and "
        "raises throughput.",
        evidence={"cache_hit_rate": rate, "asked_for": on_purpose},
        next_step="Compare it only with runs that share as much of their prompts."
        if on_purpose
        else "Prompts were distinct, so the engine or a gateway reuses more than prefixes: turn "
        "that off to measure cold prompts.",
    )


def thinking_on(records: Sequence[Record], wanted: bool) -> Finding | None:
    if wanted or not (count := sum(record.reasoned for record in records)):
        return None
    return Finding(
        code="thinking_on",
        summary="The model reasoned although it was told not to. Those tokens count as output.",
        evidence={"requests": count},
        next_step="Turn thinking off on the server, or measure every engine with thinking=true.",
    )


def no_answer(records: Sequence[Record]) -> Finding | None:
    silent = [record for record in records if record.first_answer_s is None]
    if not silent:
        return None
    reasoned = any(record.reasoned for record in silent)
    return Finding(
        code="no_answer",
        summary=f"{len(silent)} of {len(records)} replies had no answer text"
        + (": the output went on reasoning." if reasoned else "."),
        evidence={"requests": len(silent)},
        next_step="Raise output_tokens to see the answer's timing."
        if reasoned
        else "Check the model with verify_model_health.",
    )


def unstable(case: Case) -> Finding | None:
    rates = case.sample.rates
    spread = ratio(max(rates) - min(rates), mean(rates)) if rates else None
    if spread is None or spread <= UNSTABLE_SPREAD:
        return None
    return Finding(
        code="unstable",
        summary=f"Throughput differed by {spread:.0%} between repeats.",
        evidence={"slowest_tok_s": tidy(min(rates)), "fastest_tok_s": tidy(max(rates))},
        next_step="Read the interval, not the mean. Longer levels or a quieter host narrow it.",
    )


def token_mismatch(case: Case) -> Finding | None:
    theirs, ours = case.sample.counters.get("output_tokens"), case.level.output_tokens
    whole = len(case.sample.good) == len(case.sample.records)
    if theirs is None or not whole or abs(theirs - ours) <= max(ours / 50, case.level.requests):
        return None
    return Finding(
        code="token_mismatch",
        summary=f"The engine's own counter rose by {theirs:.0f} tokens while we received {ours}.",
        evidence={"engine_tokens": theirs, "received_tokens": ours},
        next_step="Someone else is using this engine: measure when it is idle."
        if theirs > ours
        else "The URL may lead to several engines, or the usage that it reports is wrong.",
    )


def preemption(case: Case) -> Finding | None:
    if not (count := case.sample.counters.get("preemptions")):
        return None
    return Finding(
        code="preemption",
        summary=f"The KV cache filled up, and the engine set requests aside {count:.0f} times.",
        evidence={"preemptions": count},
        next_step="Give the cache more memory, or lower slots.",
    )


def speculative_decoding(case: Case) -> Finding | None:
    counters = case.sample.counters
    accepted = ratio(counters.get("accepted_draft_tokens"), counters.get("draft_tokens"))
    if accepted is None:
        accepted = counters.get("draft_acceptance") or None  # a gauge, which is 0 with no drafter
    if accepted is None:
        return None
    return Finding(
        code="speculative_decoding",
        summary=f"A drafter is on, and {accepted:.0%} of its tokens were accepted. Speed then "
        "depends on the text.",
        evidence={"draft_acceptance": tidy(accepted)},
        next_step="Measure with your own prompts_file, and compare with engines that draft too.",
    )


CHECKS: tuple[Callable[[Case], Finding | None], ...] = (
    request_failures,
    client_bound,
    input_length,
    lambda case: tokens_estimated(case.sample.good),
    buffered_stream,
    early_stop,
    cap_ignored,
    lambda case: thinking_on(case.sample.good, case.workload.thinking),
    lambda case: no_answer(case.sample.good),
    cache_hits,
    token_mismatch,
    tpot_estimated,
    preemption,
    speculative_decoding,
    unstable,
)


def doubts(case: Case) -> list[Finding]:
    return [finding for check in CHECKS if (finding := check(case))]
