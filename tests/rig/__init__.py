"""Stand-ins for what lies outside inferlab: servers, registries and engine programs."""
