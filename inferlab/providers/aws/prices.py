"""On-demand and spot prices, kept on disk with the time at which AWS gave them."""

import hashlib
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from inferlab.agent.files import write_atomically
from inferlab.providers.aws.account import Account
from inferlab.providers.aws.errors import AwsError

ON_DEMAND_KEPT_S = 24 * 3600
SPOT_KEPT_S = 5 * 60
PRICING_REGION = "us-east-1"  # one of three that serve the prices of every region
NAMES_A_FILTER = 40  # its value holds 1,024 characters
# Without capacitystatus a type has three rows, and without marketoption capacity blocks join them.
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}

ByTypeAndPlace = dict[str, dict[str, float]]


class Prices(msgspec.Struct):
    usd_per_hour: ByTypeAndPlace  # the place is a region on demand, and a zone for spot
    read_at: float | None
    why_unread: str | None = None


def on_demand(account: Account, cache: Path, names: Sequence[str]) -> Prices:
    return _kept(account, cache, names, _read_on_demand, ON_DEMAND_KEPT_S)


def spot(account: Account, cache: Path, names: Sequence[str]) -> Prices:
    return _kept(account, cache, names, _read_spot, SPOT_KEPT_S)


def _kept(
    account: Account,
    cache: Path,
    names: Sequence[str],
    read: Callable[[Account, Sequence[str]], ByTypeAndPlace],
    kept_s: float,
) -> Prices:
    """An old price never stands in for one that cannot be read: budgets are reserved by these."""
    # One zone's name is a different place in each account.
    endpoints = sorted(pair for pair in os.environ.items() if "AWS_ENDPOINT_URL" in pair[0])
    key = repr((read.__name__, account.id, account.region, endpoints, sorted(names)))
    path = cache / "prices" / f"aws-{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    with suppress(OSError, msgspec.DecodeError):
        kept = msgspec.json.decode(path.read_bytes(), type=Prices)
        if 0 <= time.time() - (kept.read_at or 0) < kept_s:
            return kept
    try:
        prices = Prices(read(account, names), time.time())
    except AwsError as error:
        return Prices({}, None, str(error))
    if prices.usd_per_hour:
        with suppress(OSError):  # a cache that cannot be written only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, msgspec.json.encode(prices))
    return prices


def _read_on_demand(account: Account, names: Sequence[str]) -> ByTypeAndPlace:
    wanted = _PLAIN_LINUX | {"regionCode": account.region}
    filters = [{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in wanted.items()]
    found: dict[str, float] = {}
    for start in range(0, len(names), NAMES_A_FILTER):
        some = names[start : start + NAMES_A_FILTER]
        kind = "ANY_OF" if len(some) > 1 else "TERM_MATCH"
        for document in account.in_region(PRICING_REGION).pages(
            "pricing",
            "get_products",
            "PriceList",
            ServiceCode="AmazonEC2",
            Filters=[*filters, {"Type": kind, "Field": "instanceType", "Value": ",".join(some)}],
        ):
            for name, price in _hourly_prices(document):
                found[name] = max(price, found.get(name, 0))  # of two, the safer to budget by
    return {name: {account.region: price} for name, price in found.items()}


def _hourly_prices(document: str) -> list[tuple[str, float]]:
    """A product comes as JSON text of no promised shape. One that is not understood has none."""
    try:
        product = msgspec.json.decode(document)
        return [
            (product["product"]["attributes"]["instanceType"], price)
            for term in product["terms"]["OnDemand"].values()
            for rate in term["priceDimensions"].values()
            if rate["unit"] == "Hrs" and (price := _price(rate["pricePerUnit"].get("USD")))
        ]
    except (msgspec.DecodeError, KeyError, TypeError, AttributeError):
        return []


def _read_spot(account: Account, names: Sequence[str]) -> ByTypeAndPlace:
    changes = account.pages(
        "ec2",
        "describe_spot_price_history",
        "SpotPriceHistory",
        InstanceTypes=list(names),
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(UTC),  # the last change before it comes too
    )
    newest = {
        (change["InstanceType"], change["AvailabilityZone"]): _price(change["SpotPrice"])
        for change in sorted(changes, key=lambda change: change["Timestamp"])
    }
    found: ByTypeAndPlace = {}
    for (name, zone), price in newest.items():
        if price:
            found.setdefault(name, {})[zone] = price
    return found


def _price(text: Any) -> float | None:
    """AWS lists 0 for what it does not sell by the hour."""
    try:
        price = float(text)
    except (TypeError, ValueError):
        return None
    return price if 0 < price < math.inf else None
