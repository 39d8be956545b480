"""Carries out a deploy job's steps, one after another."""

import contextlib
import json
import shlex
import subprocess
import time
from pathlib import Path

import httpx

from ..errors import LabError
from ..facts import port_is_free
from ..folder import JobFolder
from ..jobs import AnyStep, Call, DeployJob, Fetch, InstallPackage, Observe, Run, Serve, WriteGguf
from ..secrets import redact, resolve
from ..wire.events import error_message
from .children import Children, how_it_ended
from .fetch import Progress, fetch
from .packages import install_package

READ_THE_LOG = "The end of its log says why; get_logs shows more."


class Steps:
    def __init__(
        self, job: DeployJob, folder: JobFolder, children: Children, progress: Progress
    ) -> None:
        self.engine: subprocess.Popen[bytes] | None = None
        self.outputs: dict[str, object] = {}
        self._job = job
        self._folder = folder
        self._children = children
        self._progress = progress

    def take(self, step: AnyStep) -> None:
        match step:
            case InstallPackage():
                self.outputs["package"] = install_package(step, self._progress)
            case Fetch():
                fetch(step, self._progress)
            case WriteGguf() if not Path(step.path).exists():
                from .convert import write_gguf  # numpy is slow to load and seldom needed

                write_gguf(step, self._progress)
            case Run():
                self._run(step)
            case Serve():
                self._serve(step)
            case Call() if not (step.unless_exists and Path(step.unless_exists).exists()):
                self._call(step)
            case Observe():
                self._observe(step)

    def _run(self, step: Run) -> None:
        for name, text in step.files.items():
            (self._folder.path / name).write_text(text)
        for name, target in step.links.items():
            (self._folder.path / name).symlink_to(target)
        self._children.log(shlex.join(step.argv))
        if returncode := self._children.start(step.argv, step.env, {}).wait():
            command = shlex.join([Path(step.argv[0]).name, *step.argv[1:2]])
            raise LabError(f"`{command}` {how_it_ended(returncode)}.", READ_THE_LOG)

    def _serve(self, step: Serve) -> None:
        self._children.log(shlex.join(step.argv))
        # Checked first, or whatever holds the port would answer the probe in the engine's place.
        if not port_is_free(step.port):
            raise LabError(
                f"Port {step.port} is already in use.",
                "Stop what listens there, or leave the port for inferlab to choose.",
            )
        secrets = {name: resolve(secret) for name, secret in step.secrets.items()}
        self.engine = self._children.start(step.argv, step.env, secrets)
        with self._client(timeout_s=5.0) as client:
            while True:  # the supervisor ends this if the engine dies or the deadline comes
                with contextlib.suppress(httpx.TransportError):
                    if client.get(step.ready_path).is_success:
                        return
                time.sleep(0.1)

    def _call(self, step: Call) -> None:
        try:
            with (
                self._client(timeout_s=None) as client,
                client.stream("POST", step.path, json=step.body) as reply,
            ):
                problem = None if reply.is_success else error_message(reply.read())
                for line in () if problem else reply.iter_lines():
                    news = json.loads(line or "{}")
                    problem = problem or news.get("error")
                    if total := news.get("total"):
                        self._progress(f"{total / 1e6:,.0f} MB", news.get("completed", 0) / total)
        except httpx.TransportError as error:
            problem = str(error) or type(error).__name__
        if problem:
            raise LabError(f"The engine failed at {step.path}: {problem}.", READ_THE_LOG)

    def _observe(self, step: Observe) -> None:
        secrets = [resolve(key)] if (key := self._job.target.api_key) else []
        replies = {}
        with self._client(timeout_s=10.0) as client:
            for path in step.paths:
                with contextlib.suppress(httpx.TransportError, ValueError):
                    if (reply := client.get(path)).is_success:
                        replies[path] = json.loads(redact(reply.text, secrets))
        self.outputs["replies"] = replies

    def _client(self, timeout_s: float | None) -> httpx.Client:
        target = self._job.target
        headers = {"authorization": f"Bearer {resolve(target.api_key)}"} if target.api_key else {}
        return httpx.Client(
            base_url=target.root, headers=headers, timeout=timeout_s, trust_env=False
        )
