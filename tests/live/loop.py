"""The whole loop through the CLI, in a home of its own with a budget of one dollar."""

import json
import os
import subprocess
import sys


def whole_loop(home, config, *create):
    (home / "config.toml").write_text(f"budget_usd = 1\n{config}\n")

    def inferlab(*argv):
        command = [sys.executable, "-m", "inferlab.cli", *argv, "--json"]
        done = subprocess.run(
            command, env=os.environ | {"INFERLAB_HOME": str(home)}, stdout=subprocess.PIPE
        )
        return json.loads(done.stdout)

    try:
        box = inferlab("create", "live-test", *create)
        assert box.get("state") == "ready", box
        assert inferlab("verify", "live-test")["ok"]
        run = inferlab("sweep", "live-test", "--users", "1,4", "--output-tokens", "32")
        assert [level["failed"] for level in run["levels"]] == [0, 0], run
        assert inferlab("update", "live-test", "--ttl-minutes", "5")["deadline"] != box["deadline"]
    finally:
        ended = inferlab("terminate", "live-test")
    assert ended["cost_usd"] < 1
    assert inferlab("logs", "live-test")["log"]
    return [item for item in inferlab("audit")["items"] if item["instance"] == "live-test"]
