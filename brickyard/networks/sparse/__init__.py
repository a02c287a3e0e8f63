"""A CNN on a CPU, computed only where the image differs from a still one, and for units that are not silent."""
