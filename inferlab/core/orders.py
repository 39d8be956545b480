"""What is asked of a cloud, and what a deployment needs of the machine that it gets."""

from dataclasses import dataclass

from pydantic import Field

from inferlab.core.settings import Flat


class Order(Flat):
    instance_type: str | None = Field(default=None, description="From list_offers.")
    region: str | None = None
    spot: bool = Field(default=False, description="aws: cheaper, and may be reclaimed.")
    disk_gb: int | None = Field(default=None, ge=1, le=16_384, description="aws. Default: sized.")

    def given(self) -> list[str]:
        return list(self.model_dump(exclude_defaults=True))


@dataclass(frozen=True)
class Needs:
    weights_gb: float | None
    heavy: bool  # a Python engine: a large image, and a start that compiles
    patch: bool = False
    swap_gib: int = 0
    build_minutes: float = 0.0  # of a source build
