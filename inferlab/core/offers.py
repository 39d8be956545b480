"""What a cloud sells."""

from dataclasses import dataclass, field

from inferlab.core.gpus import GpuSpec


@dataclass(frozen=True)
class MachineType:
    name: str
    region: str
    gpu: GpuSpec  # one card, or the slice of one, with the memory that an engine would see
    gpu_count: int
    vcpus: int
    memory_mib: int  # as the system would report it
    architecture: str  # x86_64 or aarch64
    usd_per_hour: float | None  # on demand
    priced_at: str | None = None  # a date or a time
    spot_by_zone: dict[str, float] = field(default_factory=dict)
    gpu_share: float = 1.0  # below 1 for a slice
    recorded: bool = False  # from inferlab's own dated table, since the cloud could not be asked

    @property
    def spot_usd_per_hour(self) -> float | None:
        return min(self.spot_by_zone.values(), default=None)
