"""Lets vLLM's Triton attention kernel fit a Turing GPU at head size 512, as Gemma 4 needs."""

import hashlib
from pathlib import Path

from inferlab.engines.patches import Patch

_SCRIPT = Path(__file__).with_name("turing_script.py").read_text(encoding="utf-8")

TURING = Patch(f"turing-{hashlib.sha256(_SCRIPT.encode()).hexdigest()[:12]}", _SCRIPT)
