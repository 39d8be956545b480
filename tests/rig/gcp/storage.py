"""Cloud Storage's JSON API."""

import base64
import hashlib
import re

from tests.rig.gcp.door import ApiError, Reply, page, route

BUCKET = "storage/v1/b/(?P<bucket>[^/]+)"
OBJECT = f"storage/{BUCKET}/o/(?P<name>[^/]+)"
UPLOAD = f"storage/upload/{BUCKET}/o"
CHUNK_UNIT = 256 * 1024


def _objects(gcp, bucket):
    if bucket not in gcp.buckets:
        raise ApiError(404, "The specified bucket does not exist.")
    return gcp.buckets[bucket]


def _described(gcp, bucket, name):
    if (content := _objects(gcp, bucket).get(name)) is None:
        raise ApiError(404, f"No such object: {bucket}/{name}")
    digest = base64.b64encode(hashlib.md5(content).digest()).decode()
    described = {"bucket": bucket, "name": name, "size": str(len(content)), "md5Hash": digest}
    return described | {"metadata": gcp.object_metadata.get((bucket, name), {})}


@route("GetBucket", "GET", f"storage/{BUCKET}", "storage.buckets.get")
def get_bucket(gcp, call, bucket):
    _objects(gcp, bucket)
    return {"name": bucket, "location": gcp.bucket_locations.get(bucket, "EUROPE-WEST1")}


@route("ListObjects", "GET", f"storage/{BUCKET}/o", "storage.objects.list")
def list_objects(gcp, call, bucket):
    names = sorted(n for n in _objects(gcp, bucket) if n.startswith(call.query.get("prefix", "")))
    asked = call.query | {"pageSize": call.query.get("maxResults")}
    return page(gcp, asked, "items", [_described(gcp, bucket, name) for name in names])


@route("GetObject", "GET", OBJECT, "storage.objects.get")
def get_object(gcp, call, bucket, name):
    found = _described(gcp, bucket, name)
    return Reply(gcp.buckets[bucket][name]) if call.query.get("alt") == "media" else found


@route("DeleteObject", "DELETE", OBJECT, "storage.objects.delete")
def delete_object(gcp, call, bucket, name):
    _described(gcp, bucket, name)
    del gcp.buckets[bucket][name]
    return Reply(b"", 204)


@route("InsertObject", "POST", UPLOAD, "storage.objects.create")
def insert(gcp, call, bucket):
    objects, name = _objects(gcp, bucket), call.query.get("name") or call.body["name"]
    if call.query["uploadType"] == "media":
        objects[name] = call.content
        return _described(gcp, bucket, name)
    gcp.uploads.append((name, bytearray(), call.body.get("metadata", {})))
    session = f"https://{call.api}{call.path}?uploadType=resumable&upload_id={len(gcp.uploads) - 1}"
    return Reply(b"", headers={"location": session})


@route("UploadChunk", "PUT", UPLOAD)
def upload_chunk(gcp, call, bucket):
    name, received, metadata = gcp.uploads[int(call.query["upload_id"])]
    span = call.headers.get("content-range", f"bytes 0-0/{len(call.content)}")
    start, total = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", span).groups()
    if start:
        last = str(int(start) + len(call.content)) == total
        if int(start) > len(received) or (len(call.content) % CHUNK_UNIT and not last):
            raise ApiError(400, "Invalid request. The chunk's offset or size is wrong.")
        received[int(start) :] = call.content
    if str(len(received)) != total:
        return Reply(b"", 308, {"range": f"bytes=0-{len(received) - 1}"} if received else {})
    gcp.buckets[bucket][name], gcp.object_metadata[bucket, name] = bytes(received), metadata
    return _described(gcp, bucket, name)
