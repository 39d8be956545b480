"""The HTTP client that measures: bytes in, time-stamped values out."""
