"""A small vLLM whose attention module picks and passes on its tiles in the way of the real one."""

from inferlab.engines.patches.turing_script import KERNEL_FILE

SOURCE = """\
import torch

from vllm.platforms import current_platform
from vllm.triton_utils import tl, triton


@triton.jit
def kernel_unified_attention(query_ptr, TILE_SIZE: tl.constexpr):
    raise AssertionError("this runs only on a GPU")


@triton.jit(do_not_specialize=["count"])
def reduce_segments(count, TILE_SIZE: tl.constexpr):
    raise AssertionError("this runs only on a GPU")


def _get_tile_size(head_size, sliding_window, element_size, is_prefill):
    wide = is_prefill or element_size == 1 or (sliding_window == 1024 and head_size <= 256)
    return 32 if wide else 16


def unified_attention(q: torch.Tensor, seqused_k, max_seqlen_q, window_size, **rest):
    head, window = q.shape[2], window_size[0] + 1
    prefill = _get_tile_size(head, window, q.element_size(), is_prefill=True)
    decode = _get_tile_size(head, window, q.element_size(), is_prefill=False)
    if head == 256 and current_platform.is_device_capability_family(100):
        prefill = 128
    # later changes
    split = max_seqlen_q == 1 and len(seqused_k) <= rest["seq_threshold_3D"]
    grid = (triton.cdiv(q.shape[0], 2),)
    kernel_unified_attention[grid](query_ptr=q, TILE_SIZE=decode if split else prefill)
    if split:
        reduce_segments[grid](count=16, TILE_SIZE=decode)
"""


def later(*lines):
    """The source, with lines between the choice of the tiles and the launch."""
    return SOURCE.replace("# later changes", "\n    ".join(lines))


def install(site, source=SOURCE):
    path = site / "vllm" / KERNEL_FILE
    path.parent.mkdir(parents=True)
    path.write_text(source)
    (site / "vllm" / "__init__.py").write_text("raise SystemExit('vLLM was imported')\n")
    return path
