"""Checks of how a run stands up to killed processes, long hours and a changing cluster."""
