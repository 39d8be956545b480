"""The user's wish that inferlab ask no public registry."""

import os


def offline_switch() -> str | None:
    """The variable that forbids requests beyond this machine, if one is set."""
    for name in ("INFERLAB_OFFLINE", "HF_HUB_OFFLINE"):
        if os.environ.get(name, "").lower() not in ("", "0", "false", "off", "no"):
            return name
    return None
