"""The functions behind `brickyard.train`, `resume` and `evaluate`. The command line calls them too."""
