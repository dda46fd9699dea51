"""The files in which a worker waits for the others. A stall is not blamed on one that is there."""

from __future__ import annotations

# A call in these files waits for nothing but other workers.
EXCHANGES = (
    "/runtime/frameworks/pytorch/splitting/group.py",
    "/runtime/frameworks/shared_memory.py",
    "/runtime/frameworks/tensorflow/collectives.py",
    "/runtime/frameworks/tensorflow/network.py",
    "/runtime/frameworks/tensorflow/shared_memory.py",
    "/tensorflow/python/ops/gen_collective_ops.py",
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/rendezvous.py",
)
# A call in these runs a graph or a backward pass. It may wait for other workers, or for its input.
STEPS = (
    "/tensorflow/python/distribute/",
    "/tensorflow/python/eager/context.py",
    "/tensorflow/python/eager/execute.py",
    "/torch/autograd/",
    "/torch/nn/parallel/distributed.py",
)
