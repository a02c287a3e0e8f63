"""Measurements of learning, speed, memory and survival. Run one with `python -m benchmarks.NAME`."""
