# The image for deploy/rayjob.yaml. From the clone: docker build -f deploy/Dockerfile -t brickyard:0.3.2 .
# A torch for CUDA 13 needs NVIDIA's driver 580 or later on the GPU's node. This file has never been built.
FROM python:3.11-slim

# KubeRay's probes may call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -rf /src
ENV RAY_USAGE_STATS_ENABLED=0
# Where GKE mounts the GPU's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
WORKDIR /work
