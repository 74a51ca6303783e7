"""Untrained models whose every input matters, with torch's answer as the reference."""

import numpy as np
import torch

from fedlark_core.config.data import DataConfig
from fedlark_core.config.model import ModelSpec
from fedlark_core.learning.fitting import fit_encoding
from fedlark_core.learning.trained_model import Blueprint, TrainedModel
from support.tables import frames_table, only_rows


def random_model(table=None, name="student", scaling="robust", seed=0, **settings):
    rows = only_rows(frames_table() if table is None else table, **settings)
    data = DataConfig(**settings)
    encoding = fit_encoding(rows, scaling, data.classes, data.categories)
    blueprint = Blueprint(spec=ModelSpec(name=name), encoding=encoding)
    return TrainedModel(blueprint, blueprint.architecture.initial(seed) * np.float32(1.5))


def torch_probabilities(model, table, **settings):
    """By the path that training and scoring take."""
    x = model.blueprint.encoding.features(only_rows(table, time="", **settings))
    with torch.no_grad():
        return model.blueprint.architecture.module(model.weights)(torch.from_numpy(x)).softmax(dim=1).numpy()


def awkward_table():
    """New rows with missing, infinite and wild cells, and categories respelled, missing and unseen."""
    table = frames_table(12, seed=5).astype({"queue_bytes": float})
    table.loc[:5, "modulation"] = [" qpsk ", "16qam.", None, "256QAM", "", "QPSK2"]
    table.loc[6:8, "snr_db"] = [np.inf, -1e6, 1e39]
    table.loc[9, "queue_bytes"] = np.nan
    return table
