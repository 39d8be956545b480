"""SGLang's `bench_serving`, which appends a line for each result."""

from inferlab.analysis.imports.reading import (
    Found,
    Program,
    Reading,
    Series,
    count,
    measured,
    number,
    per,
    text,
)

# The server's description also holds its API key, so only these are taken.
SERVER_SETTINGS = (
    "tp_size",
    "dp_size",
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "speculative_algorithm",
    "disaggregation_mode",
)


def _read(found: Found) -> list[Reading]:
    server, succeeded = found.get("server_info"), count(found, "completed")
    backend, dataset = text(found, "backend"), text(found, "dataset_name")
    random = (dataset or "").startswith("random")  # the lengths are written even when unused
    shortest = number(found, "random_range_ratio")
    if random and shortest is not None and shortest < 1:
        dataset = f"{dataset}, {shortest:.0%} to 100% of the lengths asked"
    settings = {name: text(server, name) or count(server, name) for name in SERVER_SETTINGS}
    return [
        Reading(
            Series(
                model=text(server, "model_path"),
                engine=backend and backend.split("-")[0].lower(),  # sglang-oai, vllm-chat
                engine_version=text(server, "version"),
                slots=count(server, "max_running_requests"),
                context=count(server, "context_length"),
                server=tuple((name, str(value)) for name, value in settings.items() if value),
                api=backend,
                label=text(found, "tag"),
                dataset=dataset,
                output_tokens=count(
                    found, "random_output_len" if random else "sharegpt_output_len"
                ),
            ),
            users=count(found, "max_concurrency"),
            rate=measured(found, "request_rate"),
            input_tokens_asked=count(found, "random_input_len") if random else None,
            succeeded=succeeded,
            input_tokens=per(count(found, "total_input_tokens"), succeeded),
            output_tokens=count(found, "total_output_tokens"),
            output_tok_s=number(found, "output_throughput"),
            ttft_p50_ms=measured(found, "median_ttft_ms"),
            ttft_p95_ms=measured(found, "p95_ttft_ms"),
            ttft_p99_ms=measured(found, "p99_ttft_ms"),
            tpot_p50_ms=measured(found, "median_tpot_ms"),
            tpot_p95_ms=measured(found, "p95_tpot_ms"),
            chunk_gap_p50_ms=measured(found, "median_itl_ms"),
            response_time_s=per(measured(found, "mean_e2e_latency_ms"), 1000),
            wall_s=measured(found, "duration"),
        )
    ]


PROGRAM = Program(
    "SGLang bench_serving",
    lambda found: {"total_output_tokens_retokenized", "completed"} <= found.keys(),
    _read,
    "It does not record failures, so requests counts only those that succeeded. Its TPOT divides "
    "by all tokens but one, and older files have none. Its ITL is chunk_gap_p50_ms, not TPOT.",
)
