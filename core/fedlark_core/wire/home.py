"""Where the services keep their secrets and state. In containers each folder is a volume of its own."""

import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Home:
    root: Path = field(
        default_factory=lambda: Path(os.environ.get("FEDLARK_HOME") or "~/.fedlark").expanduser()
    )

    @property
    def cloud(self) -> Path:
        """The cloud's key, the admin token and the list of devices."""
        return self.root / "cloud"

    @property
    def admin_token(self) -> Path:
        return self.cloud / "token"

    @property
    def cloud_key(self) -> Path:
        return self.cloud / "key.pem"

    @property
    def cloud_certificate(self) -> Path:
        """A copy of the one in its credentials, for clients of REST. It is no secret."""
        return self.cloud / "certificate.pem"

    @property
    def optimizer(self) -> Path:
        """The optimizer's key."""
        return self.root / "optimizer"

    @property
    def edge(self) -> Path:
        """The nodes' personal models and privacy ledgers."""
        return self.root / "edge"

    @property
    def edge_credential(self) -> Path:
        """Written by the cloud for the agents beside it. It allows any node."""
        return self.root / "edge-access" / "credential"

    @property
    def optimizer_credential(self) -> Path:
        """Written by the optimizer for the cloud."""
        return self.root / "optimizer-access" / "credential"
