"""Scripts that measure Brickyard's speed, learning and survival of faults. README.md lists them."""
