"""Stand-ins for Hugging Face and for an Ollama registry."""

import hashlib
import json

from tests.rig.http import LoopbackServer

REVISION = "abc123"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def send_range(request, content):
    first, _, last = request.headers.get("range", "bytes=0-").removeprefix("bytes=").partition("-")
    part = content[int(first) : int(last) + 1 if last else None]
    request.send(part, 206 if "range" in request.headers else 200)


class Hub(LoopbackServer):
    """Holds one repository. With a `token` it is gated: anyone may list it, but not download."""

    def __init__(self, files, repository="acme/tiny-GGUF", token=None):
        super().__init__()
        self.files, self.repository, self.token = files, repository, token
        self.entries = [
            {"type": "file", "path": path, "size": len(content), "lfs": {"oid": sha256(content)}}
            for path, content in files.items()
        ]
        self.download = send_range

    @property
    def downloads(self):
        return [(p.rpartition("/")[2], h["range"]) for _, p, h in self.seen if "/resolve/" in p]

    def answer(self, request):
        api = f"/api/models/{self.repository}"
        name = request.path.removeprefix(f"/{self.repository}/resolve/{REVISION}/")
        if request.path == api:
            request.send({"sha": REVISION})
        elif request.path.startswith(f"{api}/tree/{REVISION}"):
            if request.path.endswith("page=2"):
                request.send(self.entries[1:])
            else:
                link = f'<{self.url}{api}/tree/{REVISION}?page=2>; rel="next"'
                request.send(self.entries[:1], link=link)
        elif self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            request.send({"error": "Access to this model is restricted."}, 401)
        elif name in self.files:
            self.download(request, self.files[name])
        else:
            request.send({"error": "Repository not found"}, 404)


class OllamaRegistry(LoopbackServer):
    """Holds one tag, `library/smol:tiny`."""

    def __init__(self, gguf):
        super().__init__()
        template = (
            b"{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
        )
        parts = {
            "application/vnd.docker.container.image.v1+json": b'{"model_format":"gguf"}',
            "application/vnd.ollama.image.model": gguf,
            "application/vnd.ollama.image.template": template + b"<|im_start|>assistant\n",
        }
        self.blobs = {f"sha256:{sha256(content)}": content for content in parts.values()}
        config, *layers = (
            {"mediaType": kind, "digest": digest, "size": len(content)}
            for (kind, content), digest in zip(parts.items(), self.blobs, strict=True)
        )
        self.manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": layers})

    def answer(self, request):
        blob = self.blobs.get(request.path.rpartition("/")[2])
        if request.path == "/v2/library/smol/manifests/tiny":
            request.send(self.manifest)
        elif blob is None:
            request.send({"errors": [{"code": "MANIFEST_UNKNOWN"}]}, 404)
        elif request.command == "GET" and request.path.startswith("/v2/"):
            # Ollama expects to be sent on to another host name for the bytes.
            cdn = f"http://localhost:{self.port}/cdn/{request.path.rpartition('/')[2]}"
            request.send(b"", 307, location=cdn)
        else:
            send_range(request, blob)
