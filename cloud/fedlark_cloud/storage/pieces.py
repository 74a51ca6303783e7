"""Blobs of any size, on a database that limits them: Redis to 512 MB, and SQLite to 1 GB.

A large blob's pieces are written first, one at a time, under a new name. The write itself then stores only a
pointer to them, so it stays atomic, and a crash before it leaves the earlier blob whole.
"""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from fedlark_core.errors import FedlarkError

Writes = Mapping[tuple[str, str], bytes | None]
"""(bucket, key) -> the new value, or None to delete it."""

PIECE_BYTES = 16 * 2**20
_PIECES = "pieces"
_POINTER = b"\0fedlark pieces 1\0"


class PiecedStore(ABC):
    """The store seam, over the same calls for small blobs."""

    def get(self, bucket: str, keys: Sequence[str]) -> list[bytes | None]:
        found = zip(keys, self._get(bucket, keys), strict=True)
        return [self._whole(bucket, key, blob) for key, blob in found]

    def items(self, bucket: str) -> dict[str, bytes]:
        found = {key: self._whole(bucket, key, blob) for key, blob in self._items(bucket).items()}
        return {key: blob for key, blob in found.items() if blob is not None}

    def write(self, writes: Writes, drop: Sequence[str] = ()) -> None:
        places = {name: tuple(json.loads(name)[:2]) for name in self._keys(_PIECES)}
        stale = {name: place for name, place in places.items() if place in writes or place[0] in drop}
        pointers = {
            place: self._stage(*place, blob, [name for name in stale if stale[name] == place])
            for place, blob in writes.items()
            if blob and (len(blob) > PIECE_BYTES or blob.startswith(_POINTER))
        }
        self._write({**writes, **pointers, **{(_PIECES, name): None for name in stale}}, drop)

    def _stage(self, bucket: str, key: str, blob: bytes, earlier: list[str]) -> bytes:
        """Each failed attempt leaves pieces, which the next one removes."""
        if unused := set(earlier).difference(_names(self._get(bucket, [key])[0])):
            self._write({(_PIECES, name): None for name in unused}, ())
        token = secrets.token_hex(8)
        starts = {json.dumps([bucket, key, token, at]): at for at in range(0, len(blob), PIECE_BYTES)}
        for name, start in starts.items():
            self._write({(_PIECES, name): blob[start : start + PIECE_BYTES]}, ())
        return _POINTER + "\n".join(starts).encode()

    def _whole(self, bucket: str, key: str, blob: bytes | None) -> bytes | None:
        while names := _names(blob):
            pieces = [piece for name in names if (piece := self._get(_PIECES, [name])[0])]
            if len(pieces) == len(names):
                return b"".join(pieces)
            if (newer := self._get(bucket, [key])[0]) == blob:
                raise FedlarkError(f"the store has lost a part of {key!r} in {bucket!r}")
            blob = newer
        return blob

    @abstractmethod
    def _get(self, bucket: str, keys: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    def _items(self, bucket: str) -> dict[str, bytes]: ...

    @abstractmethod
    def _keys(self, bucket: str) -> list[str]: ...

    @abstractmethod
    def _write(self, writes: Writes, drop: Sequence[str]) -> None: ...


def _names(blob: bytes | None) -> list[str]:
    """Of the pieces that it points to, if any."""
    return blob[len(_POINTER) :].decode().split("\n") if blob and blob.startswith(_POINTER) else []
