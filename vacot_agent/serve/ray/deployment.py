"""Starting the replicas, each with a GPU of its own."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vacot_agent.backends.protocols import Backend, Generator, Reasoner
from vacot_agent.backends.registry import BackendRole
from vacot_agent.backends.remote.service import RemoteConfig
from vacot_agent.config import Config, make_backends
from vacot_agent.errors import ConfigError, require
from vacot_agent.serve.ray.cluster import check_confined, private_cluster
from vacot_agent.serve.ray.relay import Relay
from vacot_agent.serve.ray.replica import Replica

QUIET = {"log_level": "ERROR", "enable_access_log": False}


@contextmanager
def replicated_backends(config: Config, replicas: int) -> Iterator[tuple[Generator, Reasoner]]:
    """The config's backends, with their local models on `replicas` replicas. Hosted ones are called from here."""
    generator, reasoner = make_backends(config)
    roles: dict[BackendRole, Backend] = {"generator": generator, "reasoner": reasoner}
    local = {role: backend for role, backend in roles.items() if not isinstance(backend.config, RemoteConfig)}
    if not local:
        raise ConfigError("this config has no local model to replicate: leave --replicas out")
    devices = [getattr(backend.config, "device", "auto") for backend in local.values()]
    if numbered := [device for device in devices if re.fullmatch(r"cuda:0*[1-9]\d*", device)]:
        raise ConfigError(f"a replica sees one GPU: set the device to auto in place of {numbered[0]}")
    with private_cluster(replicas) as ray:
        gpus = 0 if set(devices) == {"cpu"} else int(ray.cluster_resources().get("GPU", 0))
        handle = _deploy(config, replicas, gpus_each(replicas, gpus))
        check_confined()
        for role, backend in local.items():
            Relay(handle, role).take_over(backend)
        yield generator, reasoner


def gpus_each(replicas: int, gpus: int) -> int:
    """With no GPU, replicas share the CPU. With too few, Ray would wait for more without a word."""
    if 0 < gpus < replicas:
        raise ConfigError(f"{replicas} replicas need a GPU each, and this machine has {gpus}")
    return min(gpus, 1)


def _deploy(config: Config, replicas: int, gpus: int) -> Any:
    serve = require("ray.serve", "ray")
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    serve.start(proxy_location="Disabled", logging_config=QUIET)  # the server's own port is the only way in
    deployment = serve.deployment(
        Replica,
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 1, "num_gpus": gpus},
        max_ongoing_requests=1,
        health_check_period_s=2,  # how soon a dead replica is replaced
        health_check_timeout_s=300,  # loading weights can hold Python's lock for long
        logging_config=QUIET,
    )
    return serve.run(deployment.bind(config), name="vacot", route_prefix=None).options(stream=True)
