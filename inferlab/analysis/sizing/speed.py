"""One user's decoding speed, from the bytes that each token reads."""

from dataclasses import dataclass

from inferlab.analysis.sizing.setup import Setup

# These four were chosen to hold the published speeds that docs/planning.md lists.
BEST_SHARE_OF_BANDWIDTH = 0.9
LAYER_S = 25e-6  # launching a layer's kernels, which is what limits a small model on a fast GPU
EXCHANGE_S = 40e-6  # per layer, where GPUs must add up their results
SPREAD = 1.9

EAGER_SLOWDOWN = 2  # vLLM without CUDA graphs gave 30 tokens a second, against 58
TYPICAL_TOKENS = 576  # halfway through a reply of 128 tokens to a prompt of 512


@dataclass(frozen=True)
class Speed:
    low: float | None = None
    high: float | None = None
    ceiling: float | None = None


def user_speed(setup: Setup, element_bytes: float) -> Speed:
    # A LiteRT file mixes 2, 4 and 8 bits, so its size does not tell what a token reads.
    if setup.gpu is None or not setup.gpu.bandwidth_gb_s or setup.shape.format == "litertlm":
        return Speed()
    # GPUs that hold different layers take turns, so only tensor parallelism adds bandwidth.
    shape, split, tokens = setup.shape, setup.tensor_parallel, min(setup.context, TYPICAL_TOKENS)
    cached = sum(layer.elements(split) * layer.span(tokens) for layer in shape.attention)
    weights = setup.weights.read_per_token(shape.expert_share) + shape.state_bytes
    read_s = (weights / split + cached * element_bytes) / (setup.gpu.bandwidth_gb_s * 1e9)
    fixed_s = shape.layers * (LAYER_S + (EXCHANGE_S if split > 1 else 0))
    high = 1 / (read_s / BEST_SHARE_OF_BANDWIDTH + fixed_s)
    eager = setup.traits.is_eager(setup.settings)
    low = round(high / SPREAD / (EAGER_SLOWDOWN if eager else 1), 1)
    return Speed(
        low if setup.traits.bandwidth_bound else None, round(high, 1), round(1 / read_s, 1)
    )
