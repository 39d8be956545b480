"""What the engine, the model, the settings and the GPU could not agree on."""

from inferlab.engines.signatures.signature import Signature

SIGNATURES = (
    Signature(
        "bad_weights",
        r"gguf_init_from\w{0,20}: (?:failed|invalid)|data is not within the file bounds",
        "The weights file is damaged or incomplete.",
        "Download it again.",
    ),
    Signature(
        "model_not_found",
        r"Invalid repository ID or local directory specified",
        "The model is neither a repository nor a folder that the engine can see.",
        "Check the spelling of model, and that a path exists on the host.",
    ),
    Signature(
        "unknown_architecture",
        r"unknown model architecture|are not supported for now\. Supported architectures:",
        "This build does not know the model's architecture.",
        "Ask for a newer version or image, or put a newer build on PATH.",
    ),
    Signature(
        "weight_name_mismatch",
        r"There is no module or parameter named",
        "The checkpoint's weight names are not those that the engine's loader expects.",
        "Use a checkpoint made for this engine, drop any quantisation option from args, or try "
        "another version.",
    ),
    Signature(
        "transformers_mismatch",
        r"AmbiguousGlobalPerLayerAttributeError",
        "This build's transformers library cannot read the model's per-layer config.",
        "Use another version or image. For Gemma 4, transformers 5.8.1 is reported to work where "
        "5.15.0 does not.",
    ),
    Signature(
        "context_too_long",
        r"is greater than the derived (?:max_model_len|context_length)",
        "The context asked for is longer than the model's own.",
        "Lower context.",
    ),
    Signature(
        "bad_gpu_count",
        r"must be divisible by tensor parallel size",
        "The model's attention heads cannot be split evenly over this many GPUs.",
        "Set gpus to a divisor of the number of heads.",
    ),
    Signature(
        "dtype_unsupported",
        r"Bfloat16 is only supported on GPUs with compute capability of at least",
        "This GPU has no bfloat16 arithmetic.",
        "Set dtype=float16.",
    ),
    Signature(
        "quantisation_unsupported",
        r"is not supported for the current GPU\. Minimum capability:"
        r"|Quantization scheme is not supported for the current GPU",
        "This GPU is too old for the checkpoint's quantisation.",
        "Set model to a checkpoint in another format, or use a newer GPU.",
    ),
    Signature(
        "kv_dtype_unsupported",
        r"FP8 KV cache is not supported by the Triton attention backend",
        "An fp8 KV cache needs compute capability 8.9 with this attention backend.",
        "Leave kv_dtype out.",
    ),
    Signature(
        "needs_patch",
        r"out of resource: shared memory.{0,100}Hardware limit: 65536",
        "A Triton attention kernel needs more shared memory than a Turing GPU has. This can wait "
        "for the first request.",
        "Check the Turing patch with verify_patch, or use a newer GPU or another engine.",
    ),
    Signature(
        "media_budget_too_small",
        r"Chunked MM input disabled but max_tokens_per_mm_item",
        "One image or sound takes more tokens than a batch may hold.",
        "In args, raise --max-num-batched-tokens, or pass --language-model-only.",
    ),
    Signature(
        "wrong_draft_algorithm",
        r"Gemma4AssistantForCausalLM draft requires",
        "Gemma 4's drafter does not work with this speculative algorithm.",
        "Name it with drafter and drop --speculative-algorithm from args, or choose NEXTN.",
    ),
    Signature(
        "no_chat_template",
        r"default chat template is no longer allowed",
        "The model has no chat template.",
        "Set model to an instruction-tuned one, or pass --chat-template in args.",
    ),
    Signature(
        "parallel_ignored",
        r"model architecture does not currently support parallel requests",
        "Ollama serves this model one request at a time, whatever slots says.",
        "Use another engine for more than one user.",
        kind="warning",
    ),
)
