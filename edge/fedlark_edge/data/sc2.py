"""The DARPA SC2 frame-error pickles (github.com/amahdeej/sc2-frame-error), read without running their code.

A file is a plain pickle of a list with an (x, y) pair of torch tensors a node: x has 20 standardised
columns, and y is 1 for success. Opening one reads only its outline, in which each tensor is a place in the
file; a node's numbers are loaded when it is read, so memory does not grow with the file.
"""

import io
import math
import pickle
import pickletools
import struct
import warnings
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from fedlark_core.config.data import MAX_NODES
from fedlark_core.errors import FedlarkError
from fedlark_edge.data.frame import Frame
from fedlark_edge.data.partition import node_names

SUFFIXES = (".pickle", ".pkl")
CREDIT = (
    'Jameel, Mohamed, Zhang and El Gamal, "Deep Learning for Frame Error Prediction using a DARPA Spectrum '
    'Collaboration Challenge (SC2) Dataset" (github.com/amahdeej/sc2-frame-error)'
)
COLUMNS = ("snr", "mcs", "frequency", "bandwidth", *(f"psd{index}" for index in range(16)))
STUDY_COLUMNS = ("snr", "mcs", "bandwidth")
_MAX_OPCODES = 100 * MAX_NODES
_BYTES = {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8"}
_MEMO = {"BINPUT", "LONG_BINPUT"}
_STRUCTURE = {
    *("PROTO", "STOP", "MARK", "MEMOIZE", "BINGET", "LONG_BINGET"),
    *("GLOBAL", "STACK_GLOBAL", "SHORT_BINUNICODE", "REDUCE"),
    *("EMPTY_LIST", "APPEND", "APPENDS", "EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"),
    *("BININT", "BININT1", "BININT2", "LONG1", "NEWTRUE", "NEWFALSE"),
}


@dataclass(frozen=True)
class _Tensor:
    place: tuple[int, int]
    """Start and length of the serialized storage in the file."""
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    def load(self, stream: IO[bytes]) -> Any:
        import torch

        stream.seek(self.place[0])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Typed storages are deprecated.
            storage = torch.load(
                io.BytesIO(stream.read(self.place[1])), weights_only=True, map_location="cpu"
            )
            flat = torch.empty(0, dtype=storage.dtype).set_(storage)
        if math.prod(self.shape) > len(flat):
            raise ValueError("a tensor is larger than its storage")
        return flat.as_strided(self.shape, self.stride, self.offset).numpy()


class _OutlineUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "torch._utils._rebuild_tensor_v2": lambda *parts: _Tensor(*parts[:4]),
            "torch.storage._load_from_bytes": lambda place: struct.unpack("<QQ", place),
            "collections.OrderedDict": lambda: OrderedDict(),
        }
        if f"{module}.{name}" not in stand_ins:
            raise pickle.UnpicklingError(f"it asks for {f'{module}.{name}'[:80]!r}, which is not allowed")
        return stand_ins[f"{module}.{name}"]


def _outline(stream: IO[bytes]) -> bytes:
    """The pickle with each byte string replaced by its place in the file."""
    outline = bytearray()
    for count, (opcode, argument, start) in enumerate(pickletools.genops(stream)):
        end = stream.tell()
        if count > _MAX_OPCODES:
            raise ValueError(f"it is above the limit of {MAX_NODES:,} nodes")
        if opcode.name in _BYTES:
            assert isinstance(argument, bytes)
            outline += pickle.SHORT_BINBYTES + struct.pack("<BQQ", 16, end - len(argument), len(argument))
        elif opcode.name in _STRUCTURE or (opcode.name in _MEMO and int(argument or 0) <= count):
            outline += stream.read(end - stream.seek(start or 0))
        elif opcode.name != "FRAME":
            raise ValueError(f"it holds more than lists of tensors ({opcode.name})")
    return bytes(outline)


def _is_pair(pair: object) -> bool:
    if not isinstance(pair, tuple | list) or [type(part) for part in pair] != [_Tensor, _Tensor]:
        return False
    x, y = pair
    return bool(x.shape[1:] == (len(COLUMNS),) and y.shape in (x.shape[:1], (x.shape[0], 1)))


class Sc2File:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as stream:
                pairs = _OutlineUnpickler(io.BytesIO(_outline(stream))).load()
            if not (isinstance(pairs, list) and pairs and all(map(_is_pair, pairs))):
                raise ValueError(f"expected a list of (x, y) tensors, x with {len(COLUMNS)} columns")
        except Exception as error:  # A damaged pickle can raise anything.
            raise self._refusal(str(error)) from error
        self._pairs = dict(zip(node_names("node", len(pairs)), pairs, strict=True))
        self.nodes = list(self._pairs)

    def _refusal(self, cause: str) -> FedlarkError:
        return FedlarkError(f"cannot read {self._path} as an SC2 pickle: {' '.join(cause.split())[:200]}")

    def frame(self, node: str) -> Frame:
        """The node's table, whose `error` is the opposite of the file's label."""
        try:
            with self._path.open("rb") as stream:
                x, success = (tensor.load(stream) for tensor in self._pairs[node])
        except Exception as error:
            raise self._refusal(f"the tensors of {node} are damaged, or hold more than numbers") from error
        if not ((success == 0) | (success == 1)).all():
            raise self._refusal(f"the labels of {node} are not all 0 or 1")
        columns = dict(zip(COLUMNS, x.T, strict=True))
        return Frame({**columns, "error": 1 - success.ravel().astype(int)}, str(self._path))
