"""Checks of how a run stands up to killed processes and a changing cluster, and of its monitoring."""
