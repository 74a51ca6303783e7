"""FedBuff (Nguyen et al., AISTATS 2022): nodes train at their own pace, and the server steps on a buffer.

A node that finishes is replaced at once by one drawn at random. Each update is scaled by 1 / sqrt(1 + tau),
where tau counts the server's steps since its node was sent the model.
"""

import math
from dataclasses import replace

from pydantic import Field

from fedlark_methods import api

_TURNS = 20
"""With `rounds` unset, the updates that a node makes on average."""


class Settings(api.Section):
    buffer: int = Field(default=10, ge=1, le=100_000)
    """The updates in one step of the server, which is a round; at most `concurrency`."""
    concurrency: int | None = Field(default=None, ge=1, le=100_000)
    """The nodes that train at once. Unset, as many as `participation` and the total band allow."""
    rate: float = Field(default=1.0, gt=0, le=100)
    """FedBuff's step size on the server."""


@api.method("fedbuff", settings=Settings, ignores=["privacy", "alone", "scheduler"])
def fedbuff(job: api.Job) -> api.Outcome:
    settings, recipe, model = job.settings, job.config.recipe, job.new_model(api.survey(job))
    concurrency = min(settings.concurrency or job.wanted_nodes, len(job.nodes))
    size = min(settings.buffer, concurrency)
    workload = job.federated(
        model, recipe, rounds=job.config.rounds or math.ceil(_TURNS * len(job.nodes) / size)
    )
    workload = replace(workload, steps=workload.steps or api.epoch_steps(job.nodes, recipe))
    state = {"weights": model.weights}
    for buffer in job.buffers(state, workload, concurrency, size):
        reducer = job.reducer()
        for node, update, staleness in buffer.fill(model.with_weights(state["weights"]), recipe):
            reducer.add(node, update / math.sqrt(1 + staleness))
        state["weights"] = state["weights"] + settings.rate * reducer.result()
    return job.evaluate(model.with_weights(state["weights"]))
