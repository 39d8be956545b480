"""Cloud Logging and Cloud Monitoring. Points are worked out from what the instances really did."""

import math
import time
from urllib.parse import quote

from tests.rig.gcp.door import PROJECT, ApiError, page, route, seconds, stamp
from tests.rig.gcp.filters import matching

PREFIX = "run.googleapis.com/container/"


def _resource(service, revision):
    labels = {"service_name": service.id, "revision_name": revision, "location": service.region}
    labels |= {"project_id": PROJECT, "configuration_name": service.id}
    return {"type": "cloud_run_revision", "labels": labels}


def write(service, revision, instance_id, log, at, **payload):
    entries, now = service.gcp.entries, time.time()
    entry = {
        "insertId": f"{len(entries):024x}",
        "logName": f"projects/{PROJECT}/logs/{quote(f'run.googleapis.com/{log}', safe='')}",
        "resource": _resource(service, revision),
        "timestamp": stamp(at or now),
        "receiveTimestamp": stamp(now),
    }
    entries.append(
        entry | payload | ({"labels": {"instanceId": instance_id}} if instance_id else {})
    )


@route("ListLogEntries", "POST", "logging/v2/entries:list", "logging.logEntries.list")
def list_entries(gcp, call):
    asked = call.body
    if asked.get("resourceNames") != [f"projects/{PROJECT}"]:
        raise ApiError(403, "Permission denied for all log views.")
    # A page's token pins the moment, so that entries which arrive later shift nothing.
    until, _, start = (asked.get("pageToken") or stamp(gcp.reported_until)).partition("/")
    arrived = [entry for entry in gcp.entries if entry["receiveTimestamp"] <= until]
    found = matching(asked.get("filter", ""), arrived)
    newest_first = asked.get("orderBy", "").endswith("desc")
    found.sort(key=lambda entry: (entry["timestamp"], entry["insertId"]), reverse=newest_first)
    return _pinned(until, page(gcp, asked | {"pageToken": start}, "entries", found))


def _pinned(until, found):
    token = found.get("nextPageToken")
    return found | ({"nextPageToken": f"{until}/{token}"} if token else {})


def _distribution(values, bounds):
    counts = [0] * (len(bounds) + 1)
    for value in values:
        counts[sum(value >= bound for bound in bounds)] += 1
    mean = sum(values) / len(values)
    found = {"count": str(len(values))} | ({"mean": mean} if mean else {})  # JSON leaves out a 0
    found["bucketOptions"] = {"explicitBuckets": {"bounds": bounds}}
    return {"distributionValue": found | {"bucketCounts": [str(count) for count in counts]}}


def _sample(gcp, instances, start, end):
    """Yields each metric's name, state, kind and value, over one period of one revision."""
    alive = [i for i in instances if i.started_at < end and (i.stopped_at or end) > start]
    if not alive:
        return
    loaded = [i for i in alive if (i.loaded_at or end) < end]
    asked = [
        i
        for i in alive
        if any(r.routed_at < end and (r.ended_at or end) > start for r in i.requests)
    ]
    use = [gcp.busy_utilization * (i in loaded and i in asked) for i in alive]
    yield "gpu/utilizations", None, "GAUGE", _distribution(use, [n / 100 for n in range(101)])
    memory = [gcp.gpu_memory_bytes * (i in loaded) for i in alive]
    yield "gpu/memory_usages", None, "GAUGE", _distribution(memory, [2**n for n in range(20, 38)])
    active = sum(i in asked or (i.probe_passed_at or end) > start for i in alive)
    yield "instance_count", "active", "GAUGE", {"int64Value": str(active)}
    yield "instance_count", "idle", "GAUGE", {"int64Value": str(len(alive) - active)}
    billed_s = sum(min(i.stopped_at or end, end) - max(i.started_at, start) for i in alive)
    yield "billable_instance_time", None, "DELTA", {"doubleValue": billed_s}
    if started := [i for i in alive if start < (i.probe_passed_at or 0) <= end]:
        took_ms = [1000 * (i.probe_passed_at - i.started_at) for i in started]
        yield "startup_latencies", None, "DELTA", _distribution(took_ms, [2**n for n in range(22)])


def _series(gcp, since, until):
    series, period = {}, gcp.sample_s
    for owner, revision in dict.fromkeys((i.owner, i.revision) for i in gcp.instances):
        instances = [i for i in gcp.instances if i.revision == revision]
        first = math.floor(max(since, instances[0].started_at) / period) + 1
        for step in range(math.floor(until / period), first - 1, -1):  # newest first
            start, end = (step - 1) * period, step * period
            for name, state, kind, value in _sample(gcp, instances, start, end):
                metric = {"type": PREFIX + name} | ({"labels": {"state": state}} if state else {})
                head = {"metric": metric, "resource": _resource(owner, revision), "points": []}
                head["metricKind"] = kind
                head["valueType"] = next(iter(value)).removesuffix("Value").upper()
                began = start if kind == "DELTA" else end
                interval = {"startTime": stamp(began), "endTime": stamp(end)}
                points = series.setdefault((revision, name, state), head)["points"]
                points.append({"interval": interval, "value": value})
    return list(series.values())


@route(
    "ListTimeSeries",
    "GET",
    "monitoring/v3/projects/(?P<project>[^/]+)/timeSeries",
    "monitoring.timeSeries.list",
)
def list_series(gcp, call):
    asked = call.query
    if any(name.startswith("aggregation") for name in asked):
        raise ApiError(501, "The stand-in does not aggregate.")
    if asked.get("filter", "").count("metric.type") != 1 or "interval.endTime" not in asked:
        raise ApiError(400, "The request must name a single metric type and an interval.")
    until, _, start = (asked.get("pageToken") or stamp(gcp.reported_until)).partition("/")
    end = asked["interval.endTime"]
    since = seconds(asked.get("interval.startTime", end))
    series = matching(asked["filter"], _series(gcp, since, min(seconds(end), seconds(until))))
    # A page is counted in points, so one series can go on over several.
    points = [(place, point) for place, each in enumerate(series) for point in each["points"]]
    found, cut = page(gcp, asked | {"pageToken": start}, "timeSeries", points), {}
    for place, point in found.pop("timeSeries", []):
        cut.setdefault(place, series[place] | {"points": []})["points"].append(point)
    return _pinned(until, found | ({"timeSeries": list(cut.values())} if cut else {}))
