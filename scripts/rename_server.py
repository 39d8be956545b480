"""Rename the MCP server in the four registration files. Runs before anything is installed."""

import json
import re
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MANIFEST = ".claude-plugin/plugin.json"
# The manifest says what the name is now, so it goes last: an interrupted rename can be rerun.
FILES = (".mcp.json", ".codex/config.toml", ".claude/settings.json", MANIFEST)

# The same rule as inferlab.cli.clients, which explains it.
NAME = re.compile(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
LONGEST_NAME = 20


def renamed_json(text: str, old: str, new: str) -> str:
    config: dict[str, Any] = json.loads(text)
    servers = config.get("mcpServers", {})
    if old != new and old in servers and new in servers:
        raise ValueError(f"it already has another server named {new}")
    if servers:
        config["mcpServers"] = {new if name == old else name: servers[name] for name in servers}
    if enabled := config.get("enabledMcpjsonServers"):
        config["enabledMcpjsonServers"] = [new if name == old else name for name in enabled]
    if config != json.loads(text):
        text = json.dumps(config, indent=2, ensure_ascii=False) + "\n"
    return re.sub(rf'"mcp__{re.escape(old)}(?=__|")', f'"mcp__{new}', text)


def renamed_toml(text: str, old: str, new: str) -> str:
    if old != new and f"[mcp_servers.{old}]" in text and f"[mcp_servers.{new}]" in text:
        raise ValueError(f"it already has another server named {new}")
    return re.sub(rf"\[mcp_servers\.{re.escape(old)}(?=[.\]])", f"[mcp_servers.{new}", text)


def main(new: str) -> None:
    if not NAME.fullmatch(new) or len(new) > LONGEST_NAME:
        sys.exit(
            f"{new!r} cannot be a server name. Use at most {LONGEST_NAME} letters and digits, "
            "with single - or _ between them, such as my-lab. Nothing was changed."
        )
    file = MANIFEST
    texts = {}
    try:
        (old,) = json.loads((ROOT / MANIFEST).read_text("utf-8"))["mcpServers"]
        for file in FILES:
            renamed = renamed_toml if file.endswith(".toml") else renamed_json
            texts[file] = renamed((ROOT / file).read_text("utf-8"), old, new)
    except (OSError, KeyError, ValueError) as error:
        sys.exit(f"Cannot rename the server in {file}: {error}. Nothing was changed.")
    for file, text in texts.items():
        (ROOT / file).write_text(text, "utf-8")
    sys.stdout.write(f"The server is named {new} in {', '.join(FILES)}.\n")


if __name__ == "__main__":
    main(sys.argv[1])
