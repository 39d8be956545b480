"""What did not fit."""

from inferlab.engines.signatures.signature import Signature

SIGNATURES = (
    Signature(
        "gpu_in_use",
        r"on startup is less than desired GPU memory utilization"
        r"|The memory capacity is unbalanced",
        "Another process holds memory on a GPU that the engine wants.",
        "Stop it (inspect_host names it), or lower memory_fraction or gpus.",
    ),
    Signature(
        "no_room_for_kv_cache",
        r"No available memory for the cache blocks"
        r"|Not enough memory\. Please try to increase --mem-fraction-static"
        r"|Loaded weights leave no GPU memory for the KV cache",
        "The weights, a drafter's included, leave none of the memory budget for the KV cache.",
        "Raise memory_fraction or gpus, or use smaller weights.",
    ),
    Signature(
        "kv_cache_too_small",
        r"KV cache is needed, which is larger than the available KV cache memory",
        "The KV cache cannot hold even one request of full length.",
        "Lower context, or raise memory_fraction.",
    ),
    Signature(
        "weights_too_large",
        r"Failed to load model - not enough GPU memory|This model does not fit on the devices",
        "The model does not fit in GPU memory.",
        "Use quantised weights, more gpus or a larger GPU; on mistral.rs a lower context helps "
        "too. plan_deployment says what would fit.",
    ),
    Signature(
        "too_many_slots",
        r"CUDA out of memory occurred when warming up sampler with",
        "Too little memory is left to sample for this many requests at once.",
        "Lower slots or memory_fraction.",
    ),
    Signature(
        "no_room_for_graphs",
        r"Capture cuda graph failed: .{0,200}out of memory",
        "Too little memory is left outside the weights and KV cache to capture CUDA graphs.",
        "Lower memory_fraction or slots, or set cuda_graphs=false.",
    ),
    Signature(
        "needs_swap",
        r"unable to mmap \d{1,20} bytes.{0,500}Cannot allocate memory",
        "A checkpoint file is larger than the host's RAM and swap together.",
        "Add swap or RAM to the host; plan_deployment says how much.",
    ),
    Signature(
        "out_of_memory",
        r"cudaMalloc failed: out of memory|failed to allocate buffer for kv cache"
        r"|model requires more system memory",
        "The weights and the KV cache do not fit in memory.",
        "Lower slots or context, or use a smaller kv_dtype or quantisation.",
    ),
    Signature(
        "no_working_memory",
        r"CUDA out of memory|CUDA error: out of memory"
        r"|RESOURCE_EXHAUSTED: (?s:.{0,400}?)(?:[Aa]llocat|memory)",
        "The accelerator ran out of memory outside the KV cache.",
        "Lower memory_fraction, which leaves more for compiled programs and activations; or lower"
        " slots or context.",
        unless=("weights_too_large", "too_many_slots", "no_room_for_graphs", "out_of_memory"),
    ),
    Signature(
        "partial_offload",
        r"offloaded ([1-9]\d{0,3})/(?!\1 )\d{1,4} layers to GPU",
        "Some of the model's layers run on the CPU, which sets the pace for all of them.",
        "Lower slots or context, or use a smaller kv_dtype or quantisation.",
        kind="warning",
    ),
)
