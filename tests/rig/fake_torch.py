"""A stand-in `torch`, whose GPUs run only the kernels that the test says they do."""

SOURCE = """\
from types import SimpleNamespace
import os

__version__, float16 = "2.13.0", "float16"
version = SimpleNamespace(cuda={cuda!r})
GPUS = {gpus!r}  # of (name, capability, what goes wrong)
if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
    GPUS = [GPUS[int(index)] for index in visible.split(",")]
print("a warning that torch likes to print", end="")


def init():
    if {init_error!r}:
        raise RuntimeError({init_error!r})


cuda = SimpleNamespace(
    init=init,
    get_arch_list=lambda: {architectures!r}.split(),
    device_count=lambda: len(GPUS),
    get_device_name=lambda index: GPUS[index][0],
    get_device_capability=lambda index: GPUS[index][1],
)


class Square:
    def __init__(self, side, value, faulty=False):
        self.side, self.value, self.faulty = side, value, faulty

    def __matmul__(self, other):
        product = self.side * self.value * other.value
        return Square(self.side, float("nan") if self.faulty else product)

    def __eq__(self, number):
        return SimpleNamespace(all=lambda: self.value == number)


def full(shape, value, dtype, device):
    assert dtype == float16
    trouble = GPUS[int(device.removeprefix("cuda:"))][2]
    if trouble not in (None, "nan"):
        raise RuntimeError(f"CUDA error: {{trouble}}\\nCompile with TORCH_USE_CUDA_DSA")
    return Square(shape[0], value, faulty=trouble == "nan")
"""


def torch_source(*gpus, architectures="sm_75 sm_80 sm_86 sm_90", cuda="13.0", init_error=None):
    return SOURCE.format(gpus=gpus, architectures=architectures, cuda=cuda, init_error=init_error)
