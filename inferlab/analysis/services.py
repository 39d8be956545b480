"""What a service's settings promise trouble for, before it exists."""

from collections.abc import Iterator

from inferlab.core.nouns import Finding
from inferlab.core.offers import MachineType
from inferlab.core.orders import Needs, Order

ENGINE_GB = 4.0  # of RAM, beside the weights


def service_findings(
    order: Order, kind: MachineType, needs: Needs, slots: int
) -> Iterator[Finding]:
    memory_gb = kind.memory_mib * 2**20 / 1e9
    if not order.weights_bucket and (needs.weights_gb or 0) + ENGINE_GB > memory_gb:
        yield Finding(
            code="weights_fill_memory",
            summary=f"A container's disk is its memory, so {needs.weights_gb:.0f} GB of downloaded "
            f"weights would leave the engine too little of {memory_gb:.0f} GB.",
            evidence={"weights_gb": round(needs.weights_gb or 0, 1), "memory_mib": kind.memory_mib},
            next_step="Choose a shape with more memory, or stage the model in a weights_bucket.",
        )
    if order.probe == "tcp":
        yield Finding(
            code="tcp_probe",
            summary="A TCP probe passes once the port is open. An engine that opens it before it "
            "has loaded its model is then called ready, and sent users, too early.",
            evidence={},
            next_step="Leave probe out, unless that is what you are studying.",
        )
    if order.concurrency not in (None, slots):
        effect = (
            "wait inside the engine" if (order.concurrency or 0) > slots else "leave slots idle"
        )
        yield Finding(
            code="concurrency_not_slots",
            summary=f"With concurrency {order.concurrency} and {slots} slots, requests {effect}.",
            evidence={"concurrency": order.concurrency, "slots": slots},
            next_step="Leave concurrency out to match the slots.",
        )
