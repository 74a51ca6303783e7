"""The rows that a node offers the cloud's teacher."""

import hashlib
import math
from typing import Any

import numpy as np

from fedlark_core import codec
from fedlark_core.rows import Rows
from fedlark_core.seeds import generator_for, seed_for
from fedlark_core.tasks.private import UploadRows
from fedlark_edge.privacy.accountant import gaussian
from fedlark_edge.privacy.smote import smote
from fedlark_edge.privacy.synthesizer import RELEASES, private_sample
from fedlark_edge.work import Examples, Node, SkipError, Work


def upload_rows(work: Work[Any], node: Node, upload: UploadRows) -> Examples:
    """The same rows whenever the run asks, so that a repeated round reveals nothing new."""
    config, encoding = work.config, upload.encoding
    rows = _stored_sample(work, node, upload) if upload.source == "private" else node.rows.train
    rows = rows[encoding.labels(rows) >= 0]
    most_rows = min(upload.most_rows, node.rows.sizes[0])
    if len(rows) > most_rows:
        drawn = generator_for(config.seed, "upload", node.id).permutation(len(rows))
        rows = rows[np.sort(drawn[:most_rows])]
    x, y = encoding.features(rows), encoding.labels(rows)
    if upload.source != "raw":
        x, y = smote(x, y, config.privacy.smote_neighbours, seed_for(config.seed, "smote", node.id))
    if not len(y):
        raise SkipError("it has too few distinct rows of any class to upload")
    return Examples(x, y)


def _stored_sample(work: Work[Any], node: Node, upload: UploadRows) -> Rows:
    encoding, allowance, series = upload.encoding, work.allowance, work.series("sample")
    step = hashlib.sha256(encoding.model_dump_json().encode()).hexdigest()
    stored = node.state.released(series, step)
    if stored is None:
        noise = allowance.own_noise * math.sqrt(RELEASES) * allowance.count_sensitivity
        stream = work.secure_stream(node, "sample")
        size, quantiles = node.rows.sizes[0], work.tensors["quantiles"]
        sample = private_sample(node.rows.train, size, encoding, quantiles, noise, stream)
        made = codec.encode({"values": sample.values, "labels": sample.labels})
        stored = node.state.release(series, gaussian(allowance.own_noise), made, step)
    tensors = codec.decode(stored)
    return Rows(tensors["values"], encoding.columns, tensors["labels"], encoding.classes, encoding.categories)
