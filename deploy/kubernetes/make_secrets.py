"""Prints new Secrets for the manifests here: `python make_secrets.py | kubectl create -f -`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from fedlark_core.wire.credentials import Identity, new_token


def identity_files() -> dict[str, str]:
    with TemporaryDirectory() as folder:
        Identity.load(Path(folder))
        return {path.name: path.read_text() for path in Path(folder).iterdir()}


cloud, optimizer, password = identity_files(), identity_files(), new_token()
contents = {
    "cloud": {**cloud, "token": new_token()},
    "edge-access": {"credential": cloud["credential"]},
    "optimizer": optimizer,
    "optimizer-access": {"credential": optimizer["credential"]},
    "redis-access": {"password": password, "redis.conf": f"requirepass {password}\n"},
}
secrets = [
    {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": "fedlark"},
        "stringData": files,
    }
    for name, files in contents.items()
]
print(json.dumps({"apiVersion": "v1", "kind": "List", "items": secrets}))
