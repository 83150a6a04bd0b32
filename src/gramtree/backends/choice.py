"""The back end that a caller's `device` and `client` mean."""

from typing import Any

from gramtree.backends.base import Backend
from gramtree.backends.cluster import Cluster
from gramtree.backends.gpu import Gpu
from gramtree.backends.host import Host
from gramtree.backends.workers import Workers
from gramtree.runtime.devices import check_device, require_gpu


def backend_for(device: Any = "cpu", client: Any = None) -> Backend:
    """With a client, `device` is the workers'. Raises if there is no such GPU or scheduler."""
    backend = Gpu() if check_device(device) == "cuda" else Host()
    if client is not None:
        return Cluster(Workers(client), backend)
    if isinstance(backend, Gpu):
        require_gpu()
    return backend
