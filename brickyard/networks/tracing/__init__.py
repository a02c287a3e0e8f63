"""The fast path on a CPU: recording torch operations once, and replaying them on fixed buffers."""
