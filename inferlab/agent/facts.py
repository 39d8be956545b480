"""What this machine is."""

import contextlib
import os
import platform
import random
import socket
import sys
from pathlib import Path

import psutil

from .errors import LabError
from .jobs import Schema

# Linux's name for each vector instruction set that engines are built for -> the usual name.
VECTOR_FLAGS = {
    "avx": "AVX",
    "avx2": "AVX2",
    "fma": "FMA",
    "f16c": "F16C",
    "avx512f": "AVX512",
    "asimd": "NEON",
    "asimddp": "DOTPROD",
    "i8mm": "MATMUL_INT8",
}
# Below the ephemeral range, so that no outgoing connection takes the port during an install.
ENGINE_PORTS = range(20_000, 32_000)


class Gpu(Schema, frozen=True):
    name: str
    memory_mib: int | None  # None where it shares the CPU's memory
    capability: str | None = None  # such as "7.5"
    memory_clock_mhz: int | None = None  # the highest
    bus_width_bits: int | None = None


class Facts(Schema, frozen=True):
    system: str
    architecture: str
    cpu: str
    cores: int
    vector_instructions: list[str]
    memory_mib: int
    gpus: list[Gpu]
    swap_mib: int | None = None
    driver: str | None = None


def read_facts() -> Facts:
    cpu = _cpu_info()
    flags = (cpu.get("flags") or cpu.get("Features") or "").split()
    return Facts(
        system=sys.platform,
        architecture=platform.machine(),
        cpu=cpu.get("model name") or platform.processor() or platform.machine(),
        cores=os.cpu_count() or 1,
        vector_instructions=[name for flag, name in VECTOR_FLAGS.items() if flag in flags],
        memory_mib=psutil.virtual_memory().total >> 20,
        gpus=_gpus(),
    )


def port_is_free(port: int) -> bool:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            return False
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_port() -> int:
    for port in random.SystemRandom().sample(ENGINE_PORTS, 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise LabError("No free port was found on 127.0.0.1.", "Check the host's loopback interface.")


def _cpu_info() -> dict[str, str]:
    try:
        first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        return {}
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _gpus() -> list[Gpu]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []  # no driver is an ordinary answer
    gpus = []
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            memory_mib = None
            with contextlib.suppress(pynvml.NVMLError):  # a GPU with unified memory has none
                memory_mib = pynvml.nvmlDeviceGetMemoryInfo(handle).total >> 20
            gpus.append(Gpu(pynvml.nvmlDeviceGetName(handle), memory_mib))
    finally:
        pynvml.nvmlShutdown()
    return gpus
