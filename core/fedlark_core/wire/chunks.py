"""Messages of any size up to a stated limit, as a stream of chunks."""

from collections.abc import Iterator

from fedlark_core.errors import FedlarkError
from fedlark_core.v1.fleet_pb2 import Chunk

CHUNK_BYTES = 64 * 2**10
"""Small, because keepalives wait behind a chunk and must get through even on a slow link."""
MAX_TENSOR_BYTES = 256 * 2**20
"""To or from one node, in one exchange."""
MAX_MESSAGE_BYTES = MAX_TENSOR_BYTES + 64 * 2**20


def split(*parts: bytes) -> Iterator[Chunk]:
    """The chunks of the message that the parts make when joined. A large part is never copied whole."""
    if sum(map(len, parts)) <= CHUNK_BYTES:
        yield Chunk(data=b"".join(parts))
        return
    for part in parts:
        for start in range(0, len(part), CHUNK_BYTES):
            yield Chunk(data=part[start : start + CHUNK_BYTES], more=True)
    yield Chunk()


class Joiner:
    def __init__(self, limit_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.limit_bytes = limit_bytes
        self._held = bytearray()

    def add(self, chunk: Chunk) -> bytes | None:
        """The whole message, once this chunk completes it."""
        data = chunk.data
        if len(self._held) + len(data) > self.limit_bytes:
            raise FedlarkError(f"a message is over the limit of {self.limit_bytes:,} bytes")
        if chunk.more and not data:
            raise FedlarkError("a chunk is empty")
        if not chunk.more and not self._held:
            return data
        self._held += data
        if chunk.more:
            return None
        whole, self._held = bytes(self._held), bytearray()
        return whole
