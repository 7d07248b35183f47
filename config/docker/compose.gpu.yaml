# Lets the node see the GPUs, to make sheep of them and to measure them. It computes nothing on them itself.
# The host needs the NVIDIA Container Toolkit.
#
#   docker compose -f compose.yaml -f compose.gpu.yaml up -d --build

services:
  shepherd:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, utility]}
