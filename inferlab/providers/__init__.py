"""The places where an instance can run."""
