"""Brickyard's command line, from a clone: `python launch.py --help`."""

from brickyard.cli.app import main

if __name__ == "__main__":
    main()
