"""For tests of load from several processes."""

import json

import psutil

from inferlab.agent import processes

ENDLESS = {"requests_per_user": None, "seconds": 300, "output_tokens": 20, "wait_s": 0}
WORKER = "inferlab.agent.load.worker"


def load_processes(home):
    return processes.marked_processes(home / "runs")


def workers_of(home):
    started = (psutil.Process(each.pid) for each in load_processes(home))
    return [process for process in started if WORKER in process.cmdline()]


def allow_cluster(home, *addresses):
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(f"allowed_ray_addresses = {json.dumps(addresses)}\n")
