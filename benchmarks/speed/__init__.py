"""Benchmarks of how fast Brickyard runs, and how much memory it takes."""
