"""Benchmarks of what the presets learn, and in how many steps."""
