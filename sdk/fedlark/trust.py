"""Which certificates the REST client accepts."""

import ssl
from pathlib import Path

from cryptography import x509

from fedlark_core.errors import FedlarkError
from fedlark_core.wire.credentials import SERVER_NAME


def trusting(path: str | Path) -> ssl.SSLContext:
    """Trusts only this file: a cloud's own certificate, or that of the operator's authority."""
    try:
        pem = Path(path).expanduser().read_text("ascii", errors="ignore")
        certificates = x509.load_pem_x509_certificates(pem.encode())
    except OSError as error:
        raise FedlarkError(f"cannot read the certificate {path}: {error.strerror}") from None
    except ValueError:
        raise FedlarkError(f"{path} holds no certificate in PEM, saved as plain text") from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=pem)
    # A cloud's own certificate names no host. It is pinned, as in a device's credential.
    context.check_hostname = any(one.subject.rfc4514_string() != f"CN={SERVER_NAME}" for one in certificates)
    return context
