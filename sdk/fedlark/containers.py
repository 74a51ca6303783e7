"""The Compose stack's containers, seen from the host through the docker SDK."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker

from fedlark.checkout import stack_variable
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.home import Home

_LABEL = "com.docker.compose"
_VARIABLE = "fedlark.variable."
_REST_PORT = 8000
_HOME = Home(Path("/var/lib/fedlark"))
_TIMEOUT_S = 10


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    service: str
    state: str
    """Docker's own words, such as `Up 2 minutes (healthy)`."""
    is_running: bool
    rest_port: int | None
    """Where the host reaches the cloud's REST API."""
    compose_files: tuple[str, ...]
    variables: dict[str, str]
    """Those that Compose set up the edges from."""


def project_name() -> str:
    return stack_variable("COMPOSE_PROJECT_NAME") or "fedlark"


@contextmanager
def engine() -> Iterator[Any]:
    """The engine that the `docker` command would use."""
    try:
        with closing(docker.from_env(timeout=_TIMEOUT_S)) as client:
            yield client.api
    except (docker.errors.DockerException, OSError) as error:
        cause = "this user may not use it" if "Permission denied" in str(error) else "is it running?"
        raise FedlarkError(
            f"cannot reach a Docker engine ({cause}). `fedlark run` does the same work without Docker"
        ) from error


def containers(api: Any, project: str) -> list[Container]:
    """In order of name, stopped ones included."""
    found = api.containers(
        all=True, filters={"label": [f"{_LABEL}.project={project}", f"{_LABEL}.oneoff=False"]}
    )
    return sorted(map(_container, found), key=lambda one: (one.service, len(one.name), one.name))


def token_at(api: Any, port: int) -> str | None:
    """The admin token of the cloud container that publishes this port."""
    for cloud in map(_container, api.containers(filters={"label": f"{_LABEL}.service=cloud"})):
        if cloud.rest_port == port:
            command = api.exec_create(cloud.id, ["cat", _HOME.admin_token.as_posix()], stderr=False)
            return str(api.exec_start(command).decode().strip())
    return None


def _container(listed: dict[str, Any]) -> Container:
    labels = listed["Labels"]
    service = labels[f"{_LABEL}.service"]
    ports = (port.get("PublicPort") for port in listed["Ports"] or () if port["PrivatePort"] == _REST_PORT)
    return Container(
        id=listed["Id"],
        name=listed["Names"][0].lstrip("/"),
        service=service,
        state=listed["Status"],
        is_running=listed["State"] == "running",
        rest_port=next(ports, None),
        compose_files=tuple(labels.get(f"{_LABEL}.project.config_files", "").split(",")),
        variables={
            key.removeprefix(_VARIABLE): value for key, value in labels.items() if key.startswith(_VARIABLE)
        },
    )
