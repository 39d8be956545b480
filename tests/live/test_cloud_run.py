import os

import pytest

from tests.live.loop import whole_loop

PROJECT = os.environ.get("INFERLAB_LIVE_GCP")


@pytest.mark.skipif(not PROJECT, reason="it spends money: set INFERLAB_LIVE_GCP to a project")
@pytest.mark.timeout(3600)
def test_the_whole_loop_on_a_real_l4(tmp_path):
    left = whole_loop(
        tmp_path,
        f'[gcp]\nproject = "{PROJECT}"',
        *("--provider", "cloudrun", "--instance-type", "l4-4cpu-16gb", "--engine", "ollama"),
        *("--model", "smollm2:135m", "--ttl-minutes", "30"),
    )

    assert left == []
