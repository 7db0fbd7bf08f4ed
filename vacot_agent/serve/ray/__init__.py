"""The server's models on Ray Serve, a replica to a GPU.

The queue, the budget and the run folders stay in the server's one process, and only model calls go to a replica. So a
replica holds nothing that can be lost: if it dies, the call that it had is sent to another.
"""

from vacot_agent.serve.ray.deployment import replicated_backends

__all__ = ["replicated_backends"]
