"""Which hosts are this machine, and which are reached through a proxy."""

from ipaddress import ip_address
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def proxy_for(address: str) -> str | None:
    """From https_proxy or http_proxy, in either case, unless no_proxy lists the address."""
    named = getproxies_environment()
    proxy = named.get("https") or named.get("http")
    if not proxy or proxy_bypass_environment(address):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
