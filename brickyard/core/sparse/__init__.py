"""A CNN's convolutions on a CPU, computed only where the picture differs from a still one."""
