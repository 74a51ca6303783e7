"""REST's one port, with a real cloud. "Another machine" is a network namespace of the test's own."""

import socket
import ssl
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import fedlark
from fedlark_cloud.rest.tls import server_context
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.credentials import Identity
from support.deployment import Deployment, fork_server, until
from support.namespaces import ADDRESSES, Link


def operators_pair(folder, host):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=operator")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "key.pem").write_bytes(key.private_bytes(pem, *form))
    return folder / "cert.pem", folder / "key.pem"


def test_another_machine_needs_https_and_this_one_does_not(tmp_path):
    fork_server()
    with Link() as link, link.inside("cloud"), Deployment(tmp_path) as deployment:
        deployment.start_servers("--host", "0.0.0.0")
        until(lambda: deployment.client.runs() == [])
        token, pinned = deployment.home.admin_token.read_text().strip(), deployment.home.cloud_certificate
        far = f"{ADDRESSES['cloud']}:{deployment.ports['rest']}"
        with link.inside("edge"), httpx.Client(base_url=f"http://{far}", trust_env=False) as plain:
            assert fedlark.Client(far, token, pinned).runs() == []
            with pytest.raises(FedlarkError, match="FEDLARK_CERTIFICATE"):
                fedlark.Client(far, token).runs()
            other = tmp_path / "other.pem"
            other.write_bytes(Identity.load(tmp_path / "other").credential.certificate_pem)
            with pytest.raises(FedlarkError, match="not trusted"):
                fedlark.Client(far, token, other).runs()
            with pytest.raises(FedlarkError, match="unencrypted"):
                fedlark.Client(f"http://{far}", token)

            assert plain.get("/metrics").status_code == plain.get("/healthz").status_code == 200
            bearer = {"Authorization": f"Bearer {token}"}
            for refused in (
                plain.get("/"),
                *(plain.get(path, headers=bearer) for path in ("/v1/runs", "/v1/status")),
            ):
                assert refused.status_code == 403 and "https://" in refused.text
            # As a container's published port, and a proxy that adds TLS, deliver them.
            for header in ({"Host": "127.0.0.1:8000"}, {"X-Forwarded-Proto": "https"}):
                assert plain.get("/v1/runs", headers=bearer | header).status_code == 200


def test_the_operators_certificate_is_served_and_its_host_name_checked(tmp_path):
    certificate, key = operators_pair(tmp_path, "localhost")
    with Deployment(tmp_path) as deployment:
        options = "--tls-cert", certificate, "--tls-key", key, "--public-url", "http://cloud.example:8000"
        deployment.start_servers(*options)
        until(lambda: deployment.client.runs() == [])
        port, token = deployment.ports["rest"], deployment.home.admin_token.read_text().strip()
        with socket.create_connection(("127.0.0.1", port)):  # It says nothing, and must hold up nobody.
            assert fedlark.Client(f"https://localhost:{port}", token, certificate).runs() == []
        with pytest.raises(FedlarkError, match="not trusted"):
            fedlark.Client(f"https://127.0.0.1:{port}", token, certificate).runs()

        link = deployment.log("cloud").split("dashboard: https://cloud.example:8000")[1].split()[0]
        trust = ssl.create_default_context(cafile=certificate)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        signed_in = httpx.get(f"https://localhost:{port}{link}", verify=trust, trust_env=False)
        assert "Secure" in signed_in.headers["set-cookie"]
        assert "Traceback" not in deployment.log("cloud")


def test_a_wrong_certificate_file_is_named(tmp_path):
    certificate, _ = operators_pair(tmp_path, "localhost")
    Identity.load(tmp_path / "other")
    with pytest.raises(FedlarkError, match="matching pair"):
        server_context(certificate, tmp_path / "other/key.pem")
    with pytest.raises(FedlarkError, match="No such file"):
        server_context(certificate, tmp_path / "none")
    with pytest.raises(FedlarkError, match="holds no certificate"):
        fedlark.Client(token="any", certificate=tmp_path / "key.pem")
