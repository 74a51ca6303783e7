"""The manifests: accepted by a real API server, and wired so that the services find their secrets."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import fedlark
from fedlark_core.wire.credentials import new_token
from fedlark_core.wire.orders import VERSION
from support import REPOSITORY, program
from support.deployment import Deployment, fork_server, until
from support.namespaces import ADDRESSES, Link

FOLDER = REPOSITORY / "deploy/kubernetes"
OVERLAY = REPOSITORY / "deploy/kubernetes-shared-storage"


@pytest.fixture(scope="module")
def secrets_json():
    return subprocess.check_output([sys.executable, FOLDER / "make_secrets.py"], text=True)


def mount(pod, secrets, root):
    """Lays out the container's volumes under `root`, as the kubelet would."""
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for place in pod["containers"][0]["volumeMounts"]:
        target = root / Path(place["mountPath"]).relative_to("/")
        files = secrets.get(volumes[place["name"]].get("secret", {}).get("secretName"), {})
        if "subPath" in place:
            target.write_text(files[place["subPath"]])
            continue
        target.mkdir(parents=True)
        for name, text in files.items():
            (target / name).write_text(text)


def test_the_default_claims_are_those_that_kind_and_k3s_provide():
    """Their local-path provisioner refuses other modes, and the kubelet applies fsGroup to this one."""
    found = [one for path in FOLDER.glob("*.yaml") for one in yaml.safe_load_all(path.read_text())]
    objects = {(one["kind"], one["metadata"]["name"]): one["spec"] for one in found if "spec" in one}
    claims = [spec["accessModes"] for (kind, _), spec in objects.items() if kind == "PersistentVolumeClaim"]
    assert claims == [["ReadWriteOnce"]] * 3
    edge = objects["Deployment", "edge"]["template"]
    (together,) = edge["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert together["labelSelector"]["matchLabels"] == edge["metadata"]["labels"]
    assert together["topologyKey"] == "kubernetes.io/hostname"


def test_the_overlay_shares_the_storage_and_lets_agents_spread():
    built = subprocess.check_output([program("kubectl"), "kustomize", OVERLAY], text=True)
    edge = {
        one["kind"]: one["spec"] for one in yaml.safe_load_all(built) if one["metadata"]["name"] == "edge"
    }
    assert edge["PersistentVolumeClaim"]["accessModes"] == ["ReadWriteMany"]
    pod = edge["Deployment"]["template"]["spec"]
    assert "affinity" not in pod and pod["securityContext"]["runAsNonRoot"]
    assert pod["containers"][0]["image"] == f"fedlark:{VERSION}"


def test_each_pods_own_volumes_are_enough_for_a_run(tmp_path, secrets_json):
    secrets = {item["metadata"]["name"]: item["stringData"] for item in json.loads(secrets_json)["items"]}
    with Deployment(tmp_path) as deployment:
        deployment.password = secrets["redis-access"]["password"]
        deployment.client = fedlark.Client(deployment.url, secrets["cloud"]["token"])
        deployment.start_redis()
        optimizer = f"127.0.0.1:{deployment.ports['optimizer']}"
        here = {"LISTEN": optimizer, "OPTIMIZER": optimizer, "REDIS_URL": deployment.redis_url}
        here |= {"GATEWAY": deployment.gateway, "CLOUD": deployment.gateway, "HOST": "127.0.0.1"}
        for name in ("optimizer", "cloud", "edge"):
            *_, workload = yaml.safe_load_all((FOLDER / f"{name}.yaml").read_text())
            pod, root = workload["spec"]["template"]["spec"], tmp_path / name
            mount(pod, secrets, root)
            (root / "tmp").mkdir()
            variables = {
                "FEDLARK_HOME": f"{root}/var/lib/fedlark",
                "FEDLARK_PORT": str(deployment.ports["rest"]),
            }
            for entry in pod["containers"][0]["env"]:
                value = here.get(entry["name"].removeprefix("FEDLARK_"), entry["value"])
                variables[entry["name"]] = f"{root}{value}" if value.startswith("/") else value
            deployment.start(name, pod["containers"][0]["args"], **variables)
        settings = {"methods": ["fedavg"], "rounds": 1, "local_epochs": 1, "data.nodes": 2}
        assert len(deployment.result(deployment.submit(settings)).nodes) == 2
        assert (tmp_path / "edge/tmp/ready").exists()
    on_edge = b"".join(path.read_bytes() for path in (tmp_path / "edge").rglob("*") if path.is_file())
    assert b"PRIVATE KEY" not in on_edge
    assert secrets["cloud"]["token"].encode() not in on_edge


@pytest.mark.long
def test_a_real_api_server_accepts_the_manifests_under_restricted_pod_security(tmp_path, secrets_json):
    etcd, api_server, client = map(program, ("etcd", "kube-apiserver", "kubectl"))
    key, token = tmp_path / "apiserver.key", new_token()  # The server makes the key as it starts.
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters\n")
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": ADDRESSES["cloud"],
        "cert-dir": tmp_path,
        "token-auth-file": tmp_path / "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.78.0.0/24",
    }

    def kubectl(*arguments, given=None):
        access = ["--server=https://127.0.0.1:6443", f"--token={token}", f"--cache-dir={tmp_path}"]
        access += [f"--certificate-authority={tmp_path}/apiserver.crt", "--warnings-as-errors"]
        return subprocess.run([client, *access, *arguments], input=given, capture_output=True, text=True)

    fork_server()
    with Link() as link, link.inside("cloud"), Deployment(tmp_path) as servers:
        servers.start("etcd", [etcd, "--data-dir", tmp_path / "etcd"], is_fedlark=False)
        servers.start("api", [api_server, *(f"--{flag}={flags[flag]}" for flag in flags)], is_fedlark=False)
        until(lambda: kubectl("get", "--raw", "/readyz").stdout == "ok")
        for done in (
            kubectl("apply", "--filename", FOLDER / "namespace.yaml"),
            kubectl("apply", "--validate=strict", "--dry-run=server", "--kustomize", OVERLAY),
            kubectl("apply", "--validate=strict", "--kustomize", FOLDER),
            kubectl("create", "--filename", "-", given=secrets_json),
            kubectl("scale", "--namespace", "fedlark", "deployment/edge", "--replicas", "5"),
        ):
            assert (done.returncode, done.stderr) == (0, "")
        unhardened = kubectl("apply", "--namespace", "fedlark", "--filename", FOLDER / "edge.yaml")
        assert "would violate PodSecurity" in unhardened.stderr
