"""A server's self-made identity, and the credential with which a client pins it and gets in."""

import base64
import hashlib
import hmac
import os
import re
import secrets
import ssl
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedlark_core.errors import FedlarkError, UnavailableError

FORMAT = 1
SERVER_NAME = "fedlark"
"""The name in every certificate. Clients trust the one certificate, so the server's address is free."""
_CREDENTIAL = re.compile(r"fedlark(\d{1,4})\.([\w-]+)\.([\w-]+)", re.ASCII)


@dataclass(frozen=True)
class Credential:
    certificate_pem: bytes = field(repr=False)
    token: str = field(repr=False)

    @property
    def text(self) -> str:
        """One line that is safe in a shell and in an environment variable."""
        der = ssl.PEM_cert_to_DER_cert(self.certificate_pem.decode())
        return f"fedlark{FORMAT}.{base64.urlsafe_b64encode(der).decode().rstrip('=')}.{self.token}"

    @property
    def fingerprint(self) -> str:
        """The certificate's SHA-256, as browsers show it. It tells one server from another."""
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.certificate_pem.decode())).hexdigest()

    @property
    def metadata(self) -> tuple[tuple[str, str]]:
        """Goes with every call."""
        return (("authorization", f"Bearer {self.token}"),)

    @classmethod
    def parse(cls, text: str) -> "Credential":
        match = _CREDENTIAL.fullmatch("".join(text.split()))
        if match and int(match[1]) > FORMAT:
            raise FedlarkError(
                f"the credential has format {match[1]} and this fedlark reads {FORMAT}: upgrade"
            )
        try:
            certificate = x509.load_der_x509_certificate(base64.urlsafe_b64decode(f"{match and match[2]}=="))
        except (ValueError, x509.InvalidVersion):
            raise FedlarkError(
                "the credential is damaged, or its file does not exist: copy it again"
            ) from None
        assert match
        return cls(certificate.public_bytes(serialization.Encoding.PEM), match[3])

    @classmethod
    def read(cls, path: Path) -> "Credential":
        """Raises UnavailableError until the server has published the file."""
        return cls.parse(read_secret(path))


@dataclass(frozen=True)
class Identity:
    """What a server proves itself with, and the token that it expects of its own clients."""

    key_pem: bytes = field(repr=False)
    credential: Credential

    @classmethod
    def load(cls, folder: Path, publish: Path | None = None) -> "Identity":
        """Made at the first start and kept in `folder`. The clients' credential is copied to `publish`."""
        key_pem = keep_secret(folder / "key.pem", _new_key).encode()
        credential = Credential.parse(keep_secret(folder / "credential", lambda: _new_credential(key_pem)))
        if publish:
            write_secret(publish, credential.text)
        return cls(key_pem, credential)

    def accepts(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(), self.credential.token.encode())


def new_token() -> str:
    return secrets.token_hex(24)


def read_secret(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        raise UnavailableError(
            f"waiting for {path.parent.name}/{path.name}, which its server writes"
        ) from None
    except OSError as error:
        raise FedlarkError(f"cannot read {path}: {error.strerror}") from error


def keep_secret(path: Path, make: Callable[[], str] = new_token) -> str:
    """The secret in this file, made now if there is none. Of several racing processes, the first wins."""
    if not os.path.lexists(path):
        write_secret(path, make(), replace=False)
    return read_secret(path)


def write_secret(path: Path, text: str, replace: bool = True) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.touch(mode=0o600)
            with draft.open("w") as file:
                print(text, file=file, flush=True)
                os.fsync(file.fileno())
            (os.replace if replace else os.link)(draft, path)
    except OSError as error:
        if replace or not os.path.lexists(path):
            raise FedlarkError(f"cannot write {path}: {error.strerror}") from error


def _new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


def _new_credential(key_pem: bytes) -> str:
    key = serialization.load_pem_private_key(key_pem, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    # A pinned certificate gains nothing by expiring, and a device may boot with its clock in 1970.
    valid = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *valid)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return Credential(certificate.public_bytes(serialization.Encoding.PEM), new_token()).text
