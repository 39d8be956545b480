"""`apply` or `check` the Turing patch in the vLLM that this interpreter would import.

On capability 7.5 the attention kernel asks for (16 + tile) x head size x 4 bytes of shared memory.
At head size 512 the stock tile of 32 makes 98,304, and the GPU has 65,536: a tile of 16 just fits.

This runs inside the engine's runtime, with the standard library alone and no GPU. It prints one
line, which starts with `patched`, `not needed`, `not patched` or `refused`.
"""

import __future__

import builtins
import importlib.util
import itertools
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

KERNEL_FILE = "v1/attention/ops/triton_unified_attention.py"
TURING, LARGE_HEAD, SMALL_TILE = 75, 512, 16
SHARED_BYTES = {75: 65_536, 80: 166_912, 89: 101_376, 90: 232_448, 100: 232_448, 120: 101_376}
# (sequences, new tokens in each). A large decode batch takes the prefill tile.
BATCHES = {"prefill": (1, 512), "decode": (1, 1), "large decode": (256, 1)}

MARK = "\n\n# Added by inferlab: "
CLAMP = f"""{MARK}a Turing GPU has 64 KiB of shared memory, too little for a wider tile here.
_stock_get_tile_size = _get_tile_size


def _get_tile_size(head_size, sliding_window, element_size, *args, **kwargs):
    tile = _stock_get_tile_size(head_size, sliding_window, element_size, *args, **kwargs)
    if head_size > 256 and element_size > 1 and current_platform.is_device_capability({TURING}):
        return min(tile, {SMALL_TILE})
    return tile
"""


class RefusedError(Exception):
    pass


class Case(NamedTuple):
    capability: int
    head_size: int
    window: int
    batch: str

    @property
    def overflows(self) -> bool:
        return (self.capability, self.head_size) == (TURING, LARGE_HEAD)


Tiles = dict[Case, set[int]]  # what each launch in a case was handed


class Capability(NamedTuple):
    major: int
    minor: int

    def to_int(self) -> int:
        return self.major * 10 + self.minor


class Tensor:
    """A contiguous float16 tensor with no data."""

    dtype, device = "float16", 0

    def __init__(self, *shape: int) -> None:
        self.shape, self.ndim = shape, len(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def stride(self, axis: int) -> int:
        return math.prod(self.shape[axis:][1:])

    def element_size(self) -> int:
        return 2


class Anything:
    """Every imported name. It is false, and no number, unless `known` says what it is."""

    def __init__(self, known: dict[str, Any]) -> None:
        self._known = known

    def __getattr__(self, name: str) -> Any:
        return self._known.setdefault(name, Anything(self._known))

    def __call__(self, *_: Any, **__: Any) -> "Anything":
        return self

    def __getitem__(self, _: Any) -> "Anything":
        return self

    def __iter__(self) -> Any:
        return iter(())

    def __bool__(self) -> bool:
        return False


class Kernels:
    """Every `@triton.jit` function: a launch only notes its tile."""

    def __init__(self) -> None:
        self.tiles: list[int] = []

    def jit(self, function: Any = None, **_: Any) -> Any:
        return self if function else self.jit

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *_, **given: self.tiles.append(given["TILE_SIZE"])


def imports_on(capability: int, kernels: Kernels) -> Callable[..., Any]:
    """An `__import__` under which torch, Triton and vLLM describe a GPU that is not there."""
    pair, shared = Capability(*divmod(capability, 10)), SHARED_BYTES[capability]

    def like(other: Any) -> Any:
        return capability if isinstance(other, int) else pair

    world = Anything(
        {
            "Tensor": Tensor,
            "float16": Tensor.dtype,
            "jit": kernels.jit,
            "cdiv": lambda a, b: -(-a // b),
            "next_power_of_2": lambda n: 1 << (n - 1).bit_length(),
            "is_cuda": lambda: True,
            "is_cuda_alike": lambda: True,
            "is_available": lambda: True,
            "get_device_capability": lambda *_, **__: pair,
            "is_device_capability": lambda other, *_, **__: like(other) == other,
            "has_device_capability": lambda other, *_, **__: like(other) >= other,
            "is_device_capability_family": lambda other, *_, **__: other // 10 == pair.major,
            # A fix in vLLM itself is likely to ask for one of these.
            "get_max_shared_memory_bytes": lambda *_, **__: shared,
            "shared_memory_per_block_optin": shared,
            **pair._asdict(),
        }
    )

    def load(name: str, *rest: Any) -> Any:
        real = name.partition(".")[0] in sys.stdlib_module_names
        return __import__(name, *rest) if real else world

    return load


def attend(unified_attention: Callable[..., Any], case: Case) -> None:
    """Call it as Gemma 4 E2B would, with 8 query heads on one KV head."""
    sequences, new_tokens = BATCHES[case.batch]
    query, cache = Tensor(sequences * new_tokens, 8, case.head_size), (64, 16, 1, case.head_size)
    unified_attention(
        q=query,
        k=Tensor(*cache),
        v=Tensor(*cache),
        out=query,
        cu_seqlens_q=Tensor(sequences + 1),
        max_seqlen_q=new_tokens,
        seqused_k=Tensor(sequences),
        max_seqlen_k=1024,
        softmax_scale=1.0,
        causal=True,
        window_size=(case.window - 1, 0) if case.window else (-1, -1),
        block_table=Tensor(sequences, 64),
        softcap=0,
        q_descale=None,
        k_descale=None,
        v_descale=None,
        seq_threshold_3D=128,
        num_par_softmax_segments=16,
        softmax_segm_output=Tensor(128, 8, 16, case.head_size),
        softmax_segm_max=Tensor(128, 8, 16),
        softmax_segm_expsum=Tensor(128, 8, 16),
    )


def tiles_of(source: str) -> Tiles:
    """Run the module's own launch code in every case, and see what reaches the kernels."""
    tiles: Tiles = {}
    try:
        code = compile(source, KERNEL_FILE, "exec", __future__.annotations.compiler_flag)
        for capability in SHARED_BYTES:
            kernels = Kernels()
            own_builtins = vars(builtins) | {"__import__": imports_on(capability, kernels)}
            module: dict[str, Any] = {"__builtins__": own_builtins}
            exec(code, module)
            for shape in itertools.product((128, 256, LARGE_HEAD), (0, 512, 1024), BATCHES):
                case, kernels.tiles = Case(capability, *shape), []
                attend(module["unified_attention"], case)
                tiles[case] = set(kernels.tiles)
    except Exception as error:
        raise RefusedError(f"its source is not recognised ({error!r})") from error
    if not all(seen and all(type(tile) is int for tile in seen) for seen in tiles.values()):
        raise RefusedError("its source is not recognised (no tile reached a kernel)")
    return tiles


def widest(tiles: Tiles) -> int:
    """The largest tile where Turing overflows."""
    return max(max(seen) for case, seen in tiles.items() if case.overflows)


def flaw(patched: Tiles, stock: Tiles) -> str | None:
    for case, seen in patched.items():
        wanted = {min(tile, SMALL_TILE) if case.overflows else tile for tile in stock[case]}
        if seen != wanted:
            return f"with the clamp, {case} gets the tile {seen} and not {wanted}"
    return None


def find_kernel_file() -> Path:
    if sys.path[0] == "":  # run from stdin: a folder called vllm here is not the runtime's
        del sys.path[0]
    spec = importlib.util.find_spec("vllm")  # which does not import a top-level package
    folders = list(spec.submodule_search_locations or ()) if spec else []
    for folder in folders:
        if (path := Path(folder, KERNEL_FILE)).is_file():
            return path
    if folders:
        raise RefusedError(f"the vLLM in {folders[0]} has no {KERNEL_FILE}")
    raise RefusedError(f"{sys.executable} has no vLLM")


def replace(path: Path, source: str) -> None:
    """Make a new file: the old one may be linked into other environments."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(source.encode())
        draft.chmod(path.stat().st_mode)
        # Bytecode that was built to be trusted would be loaded whatever the source says.
        for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
            bytecode.unlink(missing_ok=True)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def run(path: Path, apply: bool) -> tuple[bool, str]:
    source = path.read_bytes().decode()
    stock_source = source.partition(MARK)[0]
    stock, where = tiles_of(stock_source), f"for head size {LARGE_HEAD} on 7.5"
    if source == stock_source and widest(stock) <= SMALL_TILE:
        return True, f"not needed: this vLLM already uses a tile of {widest(stock)} {where}"
    if source == stock_source and not apply:
        return False, f"not patched: the kernel gets a tile of {widest(stock)} {where}"
    patched_source = stock_source + CLAMP if apply else source
    patched = tiles_of(patched_source)
    if wrong := flaw(patched, stock):
        return False, f"{'refused' if apply else 'not patched'}: {wrong}"
    if patched_source != source:
        replace(path, patched_source)
    others = sum(not case.overflows for case in patched)
    return True, (
        f"patched: the kernel gets a tile of {widest(patched)} {where}, down from "
        f"{widest(stock)}, and {others} other cases are unchanged"
    )


def main() -> int:
    if sys.argv[1:] not in (["apply"], ["check"]):
        sys.exit("usage: python SCRIPT apply|check")
    place = ""
    try:
        path = find_kernel_file()
        place = f" ({path})"
        ok, verdict = run(path, apply=sys.argv[1] == "apply")
    except (RefusedError, OSError, UnicodeError) as error:
        ok, verdict = False, f"refused: {error}"
    (sys.stdout if ok else sys.stderr).write(f"{verdict}{place}\n")
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())
