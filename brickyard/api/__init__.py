"""What `import brickyard` gives. The commands call it."""
