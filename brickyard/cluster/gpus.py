"""Counts the GPUs of a Ray cluster that a learner could use."""

import re
from collections.abc import Mapping

import ray

APPLE_GPU = re.compile(r"accelerator_type:M\d(-\w+)?")  # such as M2-Pro. NVIDIA's M60 has two digits


def cuda_gpus(resources: Mapping[str, float]) -> float:
    """Return how many GPUs the cluster's total or free `resources` hold, without those of Macs.

    Ray counts an Apple chip as a GPU, but the learner runs only on CUDA.
    """
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    on_macs = sum(has.get("GPU", 0) for has in nodes if any(map(APPLE_GPU.fullmatch, has)))
    return max(0, resources.get("GPU", 0) - on_macs)
