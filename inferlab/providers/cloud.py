"""What a provider that spends money does, beyond what every provider does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Protocol

from inferlab.agent.jobs import DeployJob
from inferlab.core.containers import Container
from inferlab.core.errors import LabError
from inferlab.core.nouns import Address, Deployment, Finding, Instance, Weights
from inferlab.core.offers import MachineType, Quotas
from inferlab.core.orders import Needs, Order
from inferlab.core.platform import InstanceEvents, Usage
from inferlab.providers.provider import Provider

# In a failed status's outputs, if the machine can take no other job: how it ends itself, or None.
UNUSABLE = "unusable"
# In a serving status's outputs, if a revision that only changed its scaling failed: why.
FAILED_ROLLOUT = "failed_rollout"
MAY_APPEAR_S = 120.0  # after a launch that was never answered


@dataclass(frozen=True)
class Quote:
    """What an order would cost, in an account that is ready for it."""

    account: str
    usd_per_hour: float
    extra_usd_per_hour: float  # for what comes with it, such as a disk
    most_usd_per_hour: float  # in all, whatever happens during its life
    terms: dict[str, Any]  # for the user to see
    notes: dict[str, Any]  # for the launch


@dataclass(frozen=True)
class Sighting:
    """What the cloud says of an instance now."""

    ended_at: float | None = None  # once it no longer bills
    reason: str | None = None  # why it ended, or why it cannot work
    address: Address | None = None  # where the cloud has chosen it
    running_since: float | None = None
    stopped_at: float | None = None
    stopped_usd_per_hour: float | None = None
    guessed: bool = False  # `ended_at` is only the latest that it can have been
    missing_for_s: float | None = None  # since it was asked for, if it has never appeared
    # Of a service that is there:
    terms: dict[str, Any] = field(default_factory=dict)  # its scaling and its stop, as they are
    changed_at: float | None = None
    settled_at: float | None = None  # when its last rollout ended, unless one is under way
    stop_fault: LabError | None = None  # why the stop that it had or needs cannot be counted on


@dataclass(frozen=True)
class Strays:
    found: list[Instance] = field(default_factory=list)
    unsearched: list[str] = field(default_factory=list)  # where, and why

    def __add__(self, other: "Strays") -> "Strays":
        return Strays(self.found + other.found, self.unsearched + other.unsearched)


@dataclass(frozen=True)
class Contained:
    container: Container
    slots: int
    needs: Needs


Work = DeployJob | Contained


class NotLaunchedError(LabError):
    """The cloud said no, so nothing exists."""


class Cloud(Provider, Protocol):
    @property
    def order_fields(self) -> Sequence[str]:
        """Those of an Order that it honours."""

    @property
    def in_use(self) -> bool:
        """Whether the user has set it up here. Touches no network."""

    @property
    def machine_cache(self) -> PurePosixPath:
        """Where its machines keep engines and weights."""

    @property
    def grace_s(self) -> float:
        """For how long an instance is kept after its install has failed."""

    @property
    def ends_itself(self) -> bool:
        """Whether an instance does, at its deadline."""

    @property
    def overrun_s(self) -> float:
        """For how long it can bill past its deadline."""

    def machine_types(self, region: str | None) -> list[MachineType]: ...

    def machine_type(self, name: str, region: str | None) -> MachineType: ...

    def machine_type_to_plan(self, name: str, region: str | None) -> MachineType:
        """Needs no credentials, where inferlab has the type on record."""

    def quotas(self, region: str | None, instance_type: str | None) -> Quotas: ...

    def install_minutes(self, machine: MachineType, needs: Needs) -> float:
        """From the call to a first answer. It errs on the long side."""

    def redeploy_minutes(self, needs: Needs, *, has_engine: bool, has_weights: bool) -> float:
        """The same, for an instance that exists."""

    def disk_gb(self, needs: Needs) -> int | None:
        """What the install is estimated to need. None where there is no disk to size."""

    def prices(
        self, order: Order, machine: MachineType, needs: Needs
    ) -> tuple[float, float] | None:
        """Dollars an hour: as expected, and at most. None if unknown."""

    def quote(self, order: Order, machine: MachineType, needs: Needs) -> Quote:
        """Refuses what could be known to fail. Spends nothing."""

    def launch(
        self, instance: Instance, deployment: Deployment, work: Work, save: Callable[[], None]
    ) -> None:
        """Make it exist, once, however often this is called. Changes `instance`, and calls `save`
        before any call whose reply could be lost."""

    def sight(self, instance: Instance) -> Sighting: ...

    def move_deadline(self, instance: Instance, deadline: float) -> float:
        """Returns what is read back. UnreachableError means that it may have moved, and any other
        error that it has not."""

    def deadline_in_force(self, instance: Instance) -> float | None:
        """After a move that was not read back. None while that cannot be told."""

    def strays(self, name: str, thorough: bool) -> Strays:
        """Ours that go by this name or id, found with no ledger. Refuses a stranger's id."""


class Autoscaler(Cloud, Protocol):
    """A cloud that runs copies of a container behind a URL, with no machine for the agent."""

    def command(self, order: Order, machine: MachineType, work: Contained) -> str:
        """What a person would type to make the same service."""

    def command_of(self, instance: Instance, work: Contained) -> str:
        """The same, with this one's name and scaling."""

    def check_minimum(self, min_instances: int) -> None: ...

    def check_weights(
        self, order: Order, region: str, container: Container, engine: str
    ) -> Weights | None:
        """What was staged for it, if it reads a bucket. Refuses a model that is not all there."""

    def bucket_findings(self, order: Order, region: str) -> list[Finding]: ...

    def replace(self, instance: Instance, deployment: Deployment, work: Contained) -> None: ...

    def scale(self, instance: Instance, before_rollout: Callable[[], None]) -> None:
        """To what it is `scaled_to`, and read that back. `before_rollout` is called if that takes
        a new revision, and may refuse it."""

    def events(self, instance: Instance, since: float, until: float) -> list[InstanceEvents]: ...

    def usage(self, instance: Instance, since: float, until: float) -> Usage: ...
