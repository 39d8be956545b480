"""Compiles a real vLLM's attention kernel for a GPU that is not there. Needs only Triton.

    python compile_kernel.py FOLDER_THAT_HOLDS_VLLM CAPABILITY HEAD_SIZE

prints the tile that vLLM's own launch code chose for a prefill, and the shared memory it takes.
"""

import enum
import importlib.util
import json
import math
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

folder, capability, head_size = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])


class Tensor:
    def __init__(self, *shape, dtype="float16"):
        self.shape, self.dtype = shape, f"torch.{dtype}"

    def __len__(self):
        return self.shape[0]

    def stride(self, axis):
        return math.prod(self.shape[axis + 1 :])

    def element_size(self):
        return 2

    def data_ptr(self):
        return 0


class Platform:
    def is_device_capability(self, other):
        return other == capability

    def is_device_capability_family(self, other):
        return other // 10 == capability // 10

    def __getattr__(self, name):
        return lambda *_: name in ("is_cuda", "is_cuda_alike")


class Compiling:
    """A kernel whose launch only compiles it."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        def launch(**arguments):
            shared = self.kernel.warmup(grid=grid, **arguments).metadata.shared
            json.dump({"tile": arguments["TILE_SIZE"], "shared": shared}, sys.stdout)

        return launch


def load(name):
    spec = importlib.util.spec_from_file_location(name, folder / f"{name.replace('.', '/')}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
)
modes = "NONE FP8_PER_TENSOR INT8_PER_TOKEN_HEAD FP8_PER_TOKEN_HEAD INT4_PER_TOKEN_HEAD"
envs = SimpleNamespace(VLLM_BATCH_INVARIANT=False)
sys.modules |= {
    "torch": SimpleNamespace(Tensor=Tensor, finfo=lambda _: SimpleNamespace(min=-448.0, max=448.0)),
    "vllm": SimpleNamespace(envs=envs),
    "vllm.envs": envs,
    "vllm.logger": MagicMock(),
    "vllm.platforms": SimpleNamespace(current_platform=Platform()),
    "vllm.triton_utils": SimpleNamespace(tl=tl, triton=triton),
    "vllm.v1.kv_cache_interface": SimpleNamespace(KVQuantMode=enum.IntEnum("Mode", modes, start=0)),
}
load("vllm.v1.attention.ops.triton_attention_helpers")
attention = load("vllm.v1.attention.ops.triton_unified_attention")
attention.kernel_unified_attention = Compiling(attention.kernel_unified_attention)
attention.unified_attention(
    q=Tensor(512, 8, head_size),
    k=Tensor(64, 16, 1, head_size),
    v=Tensor(64, 16, 1, head_size),
    out=Tensor(512, 8, head_size),
    cu_seqlens_q=Tensor(2, dtype="int32"),
    max_seqlen_q=512,
    seqused_k=Tensor(1, dtype="int32"),
    max_seqlen_k=512,
    softmax_scale=1.0,
    causal=True,
    window_size=(-1, -1),
    block_table=Tensor(1, 64, dtype="int32"),
    softcap=0,
    q_descale=None,
    k_descale=None,
    v_descale=None,
)
