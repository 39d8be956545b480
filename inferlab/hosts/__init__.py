"""How a command reaches the agent on a machine."""
