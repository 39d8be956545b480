"""Prices, placement scores and quotas. moto has none of them."""

import json
from datetime import UTC, datetime, timedelta

from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS, INSTANCE_TYPES

from tests.rig.aws.door import AwsError

# us-east-1 on 2026-08-30. Every other price is made up from the type's size.
ON_DEMAND = {
    "g5g.xlarge": 0.42,
    "g4dn.xlarge": 0.526,
    "g5g.2xlarge": 0.556,
    "g4dn.2xlarge": 0.752,
    "g6.xlarge": 0.8048,
    "g5g.4xlarge": 0.828,
    "g6f.4xlarge": 0.95,
}
SPOT = {"g5g.xlarge": 0.1458, "g4dn.xlarge": 0.3559, "g6.xlarge": 0.7033}
QUOTA_CODES = ("L-DB2E81BA", "L-3819A6DF", "L-417A185B", "L-7212CCBC")
GPU_TYPES = {name: each for name, each in INSTANCE_TYPES.items() if "GpuInfo" in each}
CATALOGUE = {}  # replies that never change, and that moto is slow to write
MATCHES = {
    "TERM_MATCH": lambda value, wanted: value == wanted,
    "EQUALS": lambda value, wanted: value == wanted,
    "CONTAINS": lambda value, wanted: wanted in value,
    "ANY_OF": lambda value, wanted: value in wanted.split(","),
    "NONE_OF": lambda value, wanted: value not in wanted.split(","),
}
# A type has several rows, and only the last is the price of an ordinary Linux machine.
ROWS = (
    ({"capacitystatus": "AllocatedCapacityReservation"}, 0),
    ({"capacitystatus": "UnusedCapacityReservation"}, 1),
    ({"marketoption": "CapacityBlock"}, 0),
    ({"operatingSystem": "Windows"}, 1.35),
    ({"tenancy": "Dedicated"}, 1.06),
    ({"preInstalledSw": "SQL Web"}, 1.13),
    ({}, 1),
)


def plausible_price(described):
    gpu_gib = described["GpuInfo"].get("TotalGpuMemoryInMiB", 0) / 1024
    return round(0.05 * described["VCpuInfo"]["DefaultVCpus"] + 0.035 * gpu_gib, 4)


def zones_selling(region):
    zones = {}
    for each in INSTANCE_TYPE_OFFERINGS["availability-zone"].get(region, []):
        zones.setdefault(each["InstanceType"], []).append(each["Location"])
    return zones


def filters_of(call):
    return {each["Name"]: each["Values"] for each in call.parameters.get("Filters", [])}


def page(call, key, items, size):
    start = int(call.parameters.get("NextToken") or 0)
    end = start + min(size, call.parameters.get("MaxResults", size))
    return {key: items[start:end], "NextToken": str(end) if end < len(items) else None}


def product(attributes, usd):
    dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{usd:.10f}"}}
    terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}}
    described = {"productFamily": "Compute Instance", "attributes": attributes}
    return json.dumps({"product": described, "serviceCode": "AmazonEC2", "terms": terms})


class Market:
    def __init__(self):
        self.prices = {name: plausible_price(each) for name, each in GPU_TYPES.items()} | ON_DEMAND
        self.spot_prices = {name: round(usd * 0.7, 4) for name, usd in self.prices.items()} | SPOT
        self.price_page_size = 100
        self.placement_scores = {"use1-az1": 1}
        self.quotas = dict.fromkeys(QUOTA_CODES, 16)
        self.default_quotas = dict.fromkeys(QUOTA_CODES, 0)

    def ec2_describe_instance_types(self, call):
        question = (call.operation, call.region, repr(call.parameters))
        if question not in CATALOGUE:
            CATALOGUE[question] = call.forward()
        return CATALOGUE[question]

    ec2_describe_instance_type_offerings = ec2_describe_instance_types

    def pricing_get_products(self, call):
        filters = call.parameters.get("Filters", [])
        region = next((f["Value"] for f in filters if f["Field"] == "regionCode"), "us-east-1")
        sold, products = zones_selling(region), []
        for name in sorted(self.prices.keys() & sold.keys()):
            usual = {
                "instanceType": name,
                "instanceFamily": "GPU instance" if name in GPU_TYPES else "General purpose",
                "regionCode": region,
                "operatingSystem": "Linux",
                "tenancy": "Shared",
                "preInstalledSw": "NA",
                "licenseModel": "No License required",
                "capacitystatus": "Used",
                "marketoption": "OnDemand",
            }
            for difference, factor in ROWS:
                row = usual | difference
                if all(MATCHES[f["Type"]](row.get(f["Field"], ""), f["Value"]) for f in filters):
                    products.append(product(row, self.prices[name] * factor))
        return page(call, "PriceList", products, self.price_page_size)

    def ec2_describe_spot_price_history(self, call):
        sold, now, rows = zones_selling(call.region), datetime.now(UTC), []
        for name in call.parameters.get("InstanceTypes") or self.spot_prices:
            prices = self.spot_prices.get(name, {})
            if not isinstance(prices, dict):
                zones = sorted(sold.get(name, []), key=lambda zone: (zone[-1] != "c", zone))
                prices = {zone: prices * (1 + 0.03 * rank) for rank, zone in enumerate(zones)}
            rows += [
                {
                    "InstanceType": name,
                    "AvailabilityZone": zone,
                    "ProductDescription": "Linux/UNIX",
                    "SpotPrice": f"{usd * factor:.6f}",
                    "Timestamp": now - timedelta(hours=age_h),
                }
                for zone, usd in sorted(prices.items())
                if call.parameters.get("AvailabilityZone", zone) == zone
                for age_h, factor in ((9, 0.5), (1, 1), (5, 1.5))
            ]
        return page(call, "SpotPriceHistory", rows, 1000)

    def ec2_get_spot_placement_scores(self, call):
        scores = []
        for region in call.parameters.get("RegionNames", [call.region]):
            if not call.parameters.get("SingleAvailabilityZone"):
                scores.append({"Region": region, "Score": 3})
                continue
            sold = zones_selling(region)
            names = {z for name in call.parameters["InstanceTypes"] for z in sold.get(name, [])}
            scores += [
                {
                    "Region": region,
                    "AvailabilityZoneId": zone.zone_id,
                    "Score": self.placement_scores.get(zone.zone_id, 3),
                }
                for zone in self.backend(region).describe_availability_zones()
                if zone.name in names
            ]
        return {"SpotPlacementScores": sorted(scores, key=lambda each: -each["Score"])[:10]}

    def service_quotas_get_service_quota(self, call):
        return quota(call, self.quotas)

    def service_quotas_get_aws_default_service_quota(self, call):
        return quota(call, self.default_quotas)


def quota(call, values):
    code = call.parameters["QuotaCode"]
    if call.parameters["ServiceCode"] != "ec2" or code not in values:
        raise AwsError("NoSuchResourceException", "The specified quota was not found.")
    return {"Quota": {"ServiceCode": "ec2", "QuotaCode": code, "Value": float(values[code])}}
