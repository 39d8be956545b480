import os

import pytest

from tests.live.loop import whole_loop

REGION = os.environ.get("INFERLAB_LIVE_AWS")


@pytest.mark.skipif(not REGION, reason="it spends money: set INFERLAB_LIVE_AWS to a region")
@pytest.mark.timeout(3600)
def test_the_whole_loop_on_a_real_t4(tmp_path):
    left = whole_loop(
        tmp_path,
        f'[aws]\nregion = "{REGION}"',
        *("--provider", "aws", "--instance-type", "g4dn.xlarge", "--engine", "vllm"),
        *("--ttl-minutes", "45"),
    )

    assert [item for item in left if item["kind"] != "volume"] == []  # a disk takes minutes to go
