"""Serves inferlab over MCP on stdio."""

from tools import main

if __name__ == "__main__":
    main()
