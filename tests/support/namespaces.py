"""Two network namespaces of the test's own, joined by one link that it can spoil. Neither has a way out."""

import ctypes
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support import program

ADDRESSES = {"cloud": "10.77.0.1", "edge": "10.77.0.2"}
_entered = []


def own_namespace():
    """The one that `Link.inside` has put this thread in, if any."""
    return _entered[-1] if _entered else None


def enter(path):
    with Path(path).open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {path}")


class Link(ExitStack):
    def __enter__(self):
        if os.geteuid():
            pytest.skip("needs root, to make network namespaces")
        self._ip, self._nft = program("ip"), program("nft")
        self._names = {side: f"fedlark-{side}-{secrets.token_hex(4)}" for side in ADDRESSES}
        for name in self._names.values():
            self._run("netns", "add", name)
            self.callback(self._run, "netns", "delete", name)
        cloud, edge = self._names.values()
        self._run("-n", cloud, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", edge)
        for side, name in self._names.items():
            self._run("-n", name, "address", "add", f"{ADDRESSES[side]}/24", "dev", "wire")
            # One segment at a time, so that single packets are lost and not whole bursts.
            self._run("-n", name, "link", "set", "wire", "gso_max_segs", "1", "up")
            self._run("-n", name, "link", "set", "lo", "up")
        return self

    def lose(self, percent):
        """Silently drops this share of the packets in each direction."""
        chance = "" if percent == 100 else f"numgen random mod 100 < {percent}"
        rule = f"iifname wire {chance} counter drop;" if percent else ""
        rules = (
            f"flush ruleset; table ip loss {{ chain in {{ type filter hook input priority 0; {rule} }}; }}"
        )
        for name in self._names.values():
            self._run("netns", "exec", name, self._nft, rules)

    def limit(self, rate):
        for name in self._names.values():
            shaping = f"qdisc add dev wire root tbf rate {rate} burst 16kb latency 400ms"
            self._run("netns", "exec", name, program("tc"), *shaping.split())

    def lost_packets(self):
        listing = self._run("netns", "exec", self._names["cloud"], self._nft, "list ruleset")
        return int(listing.split("packets ")[1].split()[0])

    @contextmanager
    def inside(self, side):
        """Sockets and services that this thread starts meanwhile are on that side."""
        before = own_namespace()
        with Path("/proc/thread-self/ns/net").open() as original:
            _entered.append(f"/run/netns/{self._names[side]}")
            enter(_entered[-1])
            try:
                yield
            finally:
                _entered.pop()
                enter(before or f"/proc/self/fd/{original.fileno()}")

    def _run(self, *arguments):
        return subprocess.check_output([self._ip, *arguments], text=True)
