"""How the settings, which suit a log loss, are changed for regression."""

import math

import numpy as np

from fedlark_methods.api import Floats, Job, Recipe, TrainedModel

SERVER_RATE_FACTOR = 1 / 3
_RATE_FACTOR, _TUNING_RATE_FACTOR = 0.15, 0.5
"""A squared error curves more than a log loss, and does not flatten once the model is right."""
_PENALTY, _FIRST_LOSS = 0.8, 0.5
_PULL = 0.3


def shared_recipe(job: Job, model: TrainedModel, recipe: Recipe, losses: Floats) -> Recipe:
    """As in ridge regression, weights are held back more the noisier the label and the scarcer the rows.

    That keeps a forecast near repeating the latest value where little else is to be learned.
    """
    noise = _FIRST_LOSS if np.isnan(losses).all() else min(abs(float(np.nanmean(losses))), _FIRST_LOSS)
    scarcity = model.encoding.example.floats / sum(own.train_rows for own in job.nodes.values())
    penalty = _PENALTY * noise * math.sqrt(min(scarcity, 1)) / model.encoding.outputs
    return recipe.model_copy(
        update={
            "learning_rate": _RATE_FACTOR * recipe.learning_rate,
            "weight_decay": recipe.weight_decay + float(f"{penalty:.2g}"),
        }
    )


def tuning_recipe(recipe: Recipe) -> Recipe:
    return recipe.model_copy(
        update={
            "learning_rate": _TUNING_RATE_FACTOR * recipe.learning_rate,
            "proximal": recipe.proximal + _PULL,
        }
    )
