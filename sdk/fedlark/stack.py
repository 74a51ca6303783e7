"""Starting, scaling and stopping the Compose stack from the host."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedlark.checkout import COMPOSE_FILE, find_checkout
from fedlark.containers import containers, engine, project_name
from fedlark_core.errors import FedlarkError


def up(edges: int, variables: Mapping[str, str], monitoring: bool) -> str | None:
    """Returns once every service is healthy, with the link that signs a browser in."""
    with engine() as docker:
        docker.ping()
    profile = ["--profile", "monitoring"] if monitoring else []
    _compose(
        [*profile, "up", "--detach", "--build", "--wait", "--scale", f"edge={edges}"], variables, _checkout()
    )
    with engine() as docker:
        logs = [docker.logs(one.id) for one in containers(docker, project_name()) if one.service == "cloud"]
    links: list[bytes] = re.findall(rb"dashboard: (\S+\?code=[\w-]+)", b"".join(logs))
    return links[-1].decode() if links else None


def scale(edges: int) -> None:
    """New edges get the data and the sharing level of the running ones, whatever this shell holds."""
    with engine() as docker:
        running = {one.service: one for one in containers(docker, project_name()) if one.is_running}
    if "cloud" not in running:
        raise FedlarkError("the stack is not running: start it with `fedlark up`")
    model = running.get("edge", running["cloud"])
    files = [part for file in model.compose_files for part in ("--file", file)]
    command = ["up", "--detach", "--no-deps", "--no-recreate", "--scale", f"edge={edges}", "edge"]
    _compose([*files, *command], model.variables)


def down(volumes: bool) -> None:
    with engine() as docker:
        docker.ping()
    _compose(["down", "--remove-orphans", *(["--volumes"] if volumes else [])], {})


def _checkout() -> Path:
    if folder := find_checkout():
        return folder
    raise FedlarkError(
        f"the image is built from fedlark's source: run this in a checkout, beside its {COMPOSE_FILE}. "
        "`fedlark run` needs neither"
    )


def _compose(arguments: Sequence[str], variables: Mapping[str, str], folder: Path | None = None) -> None:
    command = ["docker", "compose", "--project-name", project_name()]
    try:
        subprocess.run([*command, "version"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise FedlarkError(
            "`docker compose` is not installed. `fedlark run` does the same work without Docker"
        ) from None
    if status := subprocess.run(
        [*command, *arguments], cwd=folder, env={**os.environ, **variables}
    ).returncode:
        raise FedlarkError(f"`docker compose` ended with status {status}: see its output above")
