"""A run: its settings, folder, progress and checkpoints, and the one-process runner."""
