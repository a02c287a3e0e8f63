"""`python -m brickyard`."""

from brickyard.cli.app import main

main()
