"""What goes wrong with requests, and the lines that only report another failure."""

from inferlab.engines.signatures.signature import Signature

SIGNATURES = (
    Signature(
        "no_tool_parser",
        r"tool choice requires --enable-auto-tool-choice and --tool-call-parser",
        "A request had tools, and the engine has no parser for this model's tool calls.",
        "Pass --enable-auto-tool-choice and --tool-call-parser in args.",
        kind="warning",
    ),
    Signature(
        "prompt_too_long",
        r"exceeds the available context size|This model's maximum context length is \d"
        r"|Requested token count exceeds the model's maximum context length",
        "A prompt and its reply were longer than one slot's context.",
        "Deploy with a larger context, or lower input_tokens or output_tokens.",
        kind="warning",
    ),
    Signature(
        "prompt_truncated",
        r"truncating input prompt",
        "Ollama cut a prompt to fit its context, and answered as if nothing had happened.",
        "Deploy with a larger context.",
        kind="warning",
    ),
    Signature(
        "shared_context_full",
        r"Context size has been exceeded|failed to find a memory slot for batch of size",
        "The slots overfilled the context that they share.",
        "Give the pool slots x context tokens: drop -c and -kvu from args.",
        kind="warning",
    ),
    Signature(
        "preemption",
        r"KV cache pool is full\. Retract requests",
        "The KV cache filled up, so requests were set aside and done again.",
        "Lower slots, or raise memory_fraction.",
        kind="warning",
    ),
    Signature(
        "queue_full",
        r"maximum pending requests exceeded",
        "Ollama's queue was full, and it turned requests away.",
        "Send less load, raise slots, or raise OLLAMA_MAX_QUEUE in env.",
        kind="warning",
    ),
    Signature(
        "load_timeout",
        r"timed out waiting for llama(?:-server| runner) to start(?!: context canceled)",
        "Loading the model stalled for longer than Ollama waits.",
        "Put INFERLAB_CACHE on faster storage, or raise OLLAMA_LOAD_TIMEOUT in env.",
    ),
    Signature(
        "graph_capture_failed",
        r"Capture cuda graph failed:",
        "CUDA graphs could not be captured, for the reason after the colon.",
        "Set cuda_graphs=false. If memory ran out, lower memory_fraction instead.",
        kind="wrapper",
    ),
    Signature(
        "engine_crashed",
        r"Engine core initialization failed|EngineCore encountered (?:an issue|a fatal error)"
        r"|Received sigquit from a child process|llama(?:-server| runner) process has terminated",
        "One of the engine's processes failed, for a reason that inferlab does not know.",
        "This line only reports it. Read what comes before it, or after its colon, with get_logs.",
        kind="wrapper",
        unless=("graph_capture_failed",),
    ),
)
