"""A Ray cluster for this process alone, which listens and talks only on loopback."""

import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil

from vacot_agent.backends.stopping import terminating
from vacot_agent.errors import ConfigError, require
from vacot_agent.serve.guard import is_loopback

LOOPBACK = "127.0.0.1"
OBJECT_STORE = 2**28  # bytes; it holds only the pictures of the calls that are under way

# Ray reads these when it is imported, and its processes inherit them.
ENVIRONMENT = {
    # Despite its name this holds on Linux too. Otherwise Ray swaps 127.0.0.1 for the address that routes to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # whoever can call Ray's ports can run code, and other users can reach loopback
    "RAY_SERVE_ENABLE_HA_PROXY": "0",  # these two would listen on every address
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "0",
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "1",  # a replica that is denoising may take over 0.1 s to answer
}


@contextmanager
def private_cluster(replicas: int) -> Iterator[Any]:
    """The `ray` module, connected. The cluster's processes end with the block, or with this process if it is killed."""
    if "ray" in sys.modules:
        raise ConfigError("Ray is already imported, so it cannot be kept on loopback: start replicas in a new process")
    os.environ.update(ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // replicas)))
    os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Serve warns of its own calls
    ray = require("ray", "ray")
    with terminating(), tempfile.TemporaryDirectory(prefix="vacot-", ignore_cleanup_errors=True) as folder:
        try:
            _start(ray, replicas, folder)
            yield ray
        finally:
            ray.shutdown()


def _start(ray: Any, replicas: int, folder: str) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # With the dashboard and usage statistics both off, Ray still starts the dashboard's process, which asks the
    # clouds' metadata servers where it is. No setting stops that. The autoscaler's monitor has nothing to do here.
    with patch.multiple("ray._private.node.Node", start_api_server=_skip, start_monitor=_skip):
        ray.init(
            "local",  # never a cluster that RAY_ADDRESS names
            num_cpus=replicas,
            resources={"TPU": 0},  # on finding a TPU, Ray would ask Google's metadata server about it
            object_store_memory=OBJECT_STORE,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address=LOOPBACK,
            _temp_dir=folder,
            _system_config={"enable_metrics_collection": False},
        )
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)


def _skip(*_: Any, **__: Any) -> None:
    pass


def confine_replica() -> None:
    """Call it in a deployment's constructor. Just after that, Serve opens a gRPC port on every address."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _address: add_port(server, f"{LOOPBACK}:0")


def check_confined() -> None:
    """Two of the measures above reach into Ray, so their outcome is checked."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # it has just ended
            for connection in process.net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN and not is_loopback(connection.laddr.ip):
                    raise ConfigError(
                        f"Ray was stopped, since {process.name()} listened on {connection.laddr.ip}: install the "
                        "release of Ray that the `ray` extra names"
                    )
