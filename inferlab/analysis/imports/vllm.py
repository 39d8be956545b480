"""`vllm bench serve --save-result`, from the Python client or the Rust one."""

from inferlab.analysis.imports.reading import (
    Found,
    Program,
    Reading,
    Series,
    count,
    measured,
    moment,
    number,
    per,
    text,
)


def _read(found: Found) -> list[Reading]:
    succeeded, sent, failed = (count(found, key) for key in ("completed", "num_prompts", "failed"))
    if failed is None and sent is not None and succeeded is not None:
        failed = max(0, sent - succeeded)
    return [
        Reading(
            # `backend` is the kind of API that the client spoke. It does not name the engine.
            Series(
                model=text(found, "model_id"),
                api=text(found, "backend"),
                label=text(found, "label"),
            ),
            started_at=moment((text(found, "date") or "").replace("-", "T")),
            users=count(found, "max_concurrency"),
            rate=measured(found, "request_rate"),
            succeeded=succeeded,
            failed=failed,
            input_tokens=per(count(found, "total_input_tokens"), succeeded),
            output_tokens=count(found, "total_output_tokens"),
            output_tok_s=number(found, "output_throughput"),
            ttft_p50_ms=measured(found, "median_ttft_ms"),
            ttft_p95_ms=measured(found, "p95_ttft_ms"),
            ttft_p99_ms=measured(found, "p99_ttft_ms"),
            tpot_p50_ms=measured(found, "median_tpot_ms"),
            tpot_p95_ms=measured(found, "p95_tpot_ms"),
            chunk_gap_p50_ms=measured(found, "median_itl_ms"),
            response_time_s=per(measured(found, "mean_e2el_ms"), 1000),
            wall_s=measured(found, "duration"),
        )
    ]


PROGRAM = Program(
    "vllm bench serve",
    lambda found: {"model_id", "completed", "output_throughput"} <= found.keys(),
    _read,
    "Its TPOT divides by all tokens but one, so it is lower than ours when a first chunk holds "
    "several. Its TTFT ends at the first chunk, even an empty one. Its ITL is chunk_gap_p50_ms.",
)
