"""Runs beside the engine: supervises it, probes it and generates load.

The agent is copied to hosts that have nothing else of ours. So it imports no other inferlab
package, runs on Python 3.10, and knows no engine by name.
"""
