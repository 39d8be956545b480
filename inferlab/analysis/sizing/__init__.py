"""Whether a model fits a GPU, and how fast one user's tokens would come."""

from inferlab.analysis.sizing.caches import vllm_kv_tokens
from inferlab.analysis.sizing.deployment import size_deployment
from inferlab.core.sizing import Sizing

__all__ = ["Sizing", "size_deployment", "vllm_kv_tokens"]
