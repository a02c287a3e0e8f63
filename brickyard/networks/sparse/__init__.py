"""Sparse CPU kernels for CNNs. They skip pixels that equal a static background, and units that ReLU has set to zero."""
