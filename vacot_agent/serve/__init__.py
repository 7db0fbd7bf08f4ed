"""`vacot serve`: one set of backends behind a queue, an HTTP API and the app's pages."""

from vacot_agent.serve.server import create_app
from vacot_agent.serve.service import Service

__all__ = ["Service", "create_app"]
