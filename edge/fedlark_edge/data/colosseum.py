"""The built-in dataset `colosseum`: the TRACTOR multi-UE logs, downloaded once from a pinned commit."""

from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import pooch
from rich.console import Console
from rich.progress import track

from fedlark_core.errors import FedlarkError

REPOSITORY = "genesys-neu/TRACTOR"
COMMIT = "f2f052cbf541e25f561fae0a9ae8dbe4a9931702"
BASE_URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}/logs/Multi-UE/"
CREDIT = (
    'Groen, Belgiovine, Demir, Kim and Chowdhury, "TRACTOR: Traffic Analysis and Classification Tool for '
    f'Open RAN", IEEE ICC 2024 (github.com/{REPOSITORY}, MIT licence)'
)
_TIMEOUT_S = 20


def checksums() -> dict[str, str]:
    """SHA-256 by path below `BASE_URL`."""
    lines = files(__package__).joinpath("colosseum.sha256").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def fetch_logs() -> tuple[Path, list[Path]]:
    """The folder of the logs and their paths, checked. `FEDLARK_CACHE` moves the cache."""
    store = pooch.create(
        pooch.os_cache("fedlark"), BASE_URL, registry=checksums(), env="FEDLARK_CACHE", version=None
    )
    root = store.path = Path(store.abspath) / "colosseum"
    console = Console(stderr=True, markup=False, highlight=False)
    cached = all((root / name).exists() for name in store.registry)
    if not cached:
        console.print(f"Downloading {len(store.registry)} logs (77 MB) to {root}\nCredit: {CREDIT}")
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_S)
    manual = (
        f"get github.com/{REPOSITORY} at commit {COMMIT[:12]} and pass its folder logs/Multi-UE as --data"
    )
    for name in track(store.registry, "Colosseum logs", console=console, disable=cached, transient=True):
        try:
            store.fetch(name, downloader=downloader)
        except OSError as error:
            if error.strerror:
                raise FedlarkError(f"cannot write to {root}: {error.strerror}; set FEDLARK_CACHE") from error
            cause = f"{urlsplit(BASE_URL).netloc} cannot be reached ({type(error).__name__})"
            raise FedlarkError(f"cannot download the Colosseum logs, as {cause}: {manual}") from error
        except ValueError as error:
            raise FedlarkError(f"the download of {name} does not match its checksum: {manual}") from error
    return root, sorted(root / name for name in store.registry)
