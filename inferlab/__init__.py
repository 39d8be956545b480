"""Deploy, verify, measure and tear down LLM inference engines."""

__version__ = "0.1.0"
