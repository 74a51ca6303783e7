"""The rows that a node offers the cloud's teacher."""

import hashlib
import json
import math
from typing import Any

import numpy as np

from fedlark_core import codec
from fedlark_core.config.privacy import PrivacyConfig
from fedlark_core.encoding import Encoding
from fedlark_core.rows import Rows
from fedlark_core.seeds import generator_for, seed_for
from fedlark_core.tasks.private import UploadRows
from fedlark_edge.privacy.accountant import gaussian
from fedlark_edge.privacy.budget import method_noise
from fedlark_edge.privacy.smote import smote
from fedlark_edge.privacy.synthesizer import RELEASES, private_sample
from fedlark_edge.work import Examples, Node, SkipError, Work


def upload_rows(work: Work[Any], node: Node, upload: UploadRows) -> Examples:
    """The same rows whenever the run asks, so that a repeated round reveals nothing new."""
    config, encoding = work.config, upload.encoding
    rows = _stored_sample(work, node, upload) if upload.source == "private" else node.rows.train
    rows = rows[encoding.labels(rows) >= 0]
    most_rows = math.ceil(upload.share * len(node.rows.train))
    if len(rows) > most_rows:
        drawn = generator_for(config.seed, "upload", node.id).permutation(len(rows))
        rows = rows[np.sort(drawn[:most_rows])]
    x, y = encoding.features(rows), encoding.labels(rows)
    if upload.source != "raw":
        x, y = smote(x, y, config.privacy.smote_neighbours, seed_for(config.seed, "smote", node.id))
    if not len(y):
        raise SkipError("it has too few distinct rows of any class to upload")
    return Examples(x, y)


def sample_series(rows: Rows, encoding: Encoding, privacy: PrivacyConfig) -> str:
    """Names a sample in the ledger. The scaling is left out, so a change of fleet costs no new one."""
    made_from = [rows.digest(), method_noise(privacy, RELEASES), encoding.columns, encoding.classes]
    return f"sample/{hashlib.sha256(json.dumps(made_from).encode()).hexdigest()}"


def _stored_sample(work: Work[Any], node: Node, upload: UploadRows) -> Rows:
    rows, encoding, privacy = node.rows.train, upload.encoding, work.config.privacy
    series = sample_series(rows, encoding, privacy)
    stored = node.state.released(series)
    if stored is None:
        noise = method_noise(privacy, RELEASES)
        sample = private_sample(
            rows, encoding, work.tensors["quantiles"], noise, work.secure_stream(node, series)
        )
        categories = np.frombuffer(json.dumps(encoding.categories).encode(), np.uint8)
        made = codec.encode({"values": sample.values, "labels": sample.labels, "categories": categories})
        stored = node.state.release(series, gaussian(noise) * RELEASES, made)
    tensors = codec.decode(stored)
    names = {column: tuple(known) for column, known in json.loads(tensors["categories"].tobytes()).items()}
    return Rows(tensors["values"], encoding.columns, tensors["labels"], encoding.classes, names)
