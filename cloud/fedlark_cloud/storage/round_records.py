"""Round records as they are stored: what is by node lies in compressed columns, and each id is there once.

Releases of format 1 stored plain JSON, which is still read.
"""

import json
import zlib
from typing import Any

import numpy as np

from fedlark_core.results import RoundRecord
from fedlark_core.tensors import load_tensors, save_tensors

_MARK = b"round columns 1\n"
_BY_NODE = {"plan": ("f", "p", "x", "band_hz"), "channel": ("gain_bs", "gain_uav", "position_m")}


def to_stored(record: RoundRecord) -> bytes:
    places: dict[tuple[str, ...], int] = {}
    document, columns = record.model_dump(mode="json", exclude={p: {*n} for p, n in _BY_NODE.items()}), {}
    for part, names in _BY_NODE.items():
        for name in names:
            if (values := getattr(getattr(record, part), name)) is not None:
                document[part][name] = places.setdefault(tuple(values), len(places))
                columns[f"{part}.{name}"] = np.array(list(values.values()))
    text = np.frombuffer(json.dumps([document, *places]).encode(), np.uint8)
    return _MARK + zlib.compress(save_tensors({**columns, "text": text}), 1)


def from_stored(blob: bytes) -> RoundRecord:
    if not blob.startswith(_MARK):
        return RoundRecord.model_validate_json(blob)
    columns = load_tensors(zlib.decompress(blob[len(_MARK) :]))
    document: dict[str, Any]
    document, *ids = json.loads(columns.pop("text").tobytes())
    for path, values in columns.items():
        part, name = path.split(".")
        document[part][name] = dict(zip(ids[document[part][name]], values.tolist(), strict=True))
    return RoundRecord.model_validate(document)
