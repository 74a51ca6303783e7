"""Parts of a server that several methods share. Each is a State, so it can lie in a method's own."""

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np

from fedlark_cloud.rounds.job import Job
from fedlark_core.arrays import Float32s
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.wire.records import State


class ServerAdam(State):
    """Adam on the nodes' mean update (Reddi et al., ICLR 2021). Buffers just take the mean."""

    betas: tuple[float, float]
    tau: float
    first: Float32s
    second: Float32s
    is_debiased: bool

    @classmethod
    def of(
        cls, model: TrainedModel, betas: tuple[float, float], tau: float, is_debiased: bool = False
    ) -> Self:
        """The paper's form starts its second moment at tau squared, in place of Adam's bias correction."""
        zeros = np.zeros(model.parameter_count, np.float32)
        second = zeros if is_debiased else np.full_like(zeros, tau**2)
        return cls(betas=betas, tau=tau, first=zeros, second=second, is_debiased=is_debiased)

    def step(
        self, model: TrainedModel, mean: Float32s, rate: float, number: int, decay: float = 0
    ) -> TrainedModel:
        """The model after round `number`, with decoupled weight `decay`."""
        (beta_1, beta_2), count = self.betas, len(self.first)
        mean = np.broadcast_to(mean, model.weights.shape)
        self.first = first = beta_1 * self.first + (1 - beta_1) * mean[:count]
        self.second = second = beta_2 * self.second + (1 - beta_2) * mean[:count] ** 2
        if self.is_debiased:
            first, second = first / (1 - beta_1**number), second / (1 - beta_2**number)
        move = rate * (first / (np.sqrt(second) + self.tau) - decay * model.weights[:count])
        return model.with_weights(model.weights + np.concatenate([move, mean[count:]]))


class ControlVariates(State):
    """Each node's mean gradient, as its last update implies (Karimireddy et al., ICML 2020, option II)."""

    nodes: list[str]
    gradients: Float32s

    @classmethod
    def of(cls, job: Job, model: TrainedModel) -> Self:
        return cls(
            nodes=list(job.nodes), gradients=np.zeros((len(job.nodes), model.parameter_count), np.float32)
        )

    def by_node(self) -> dict[str, Float32s]:
        return dict(zip(self.nodes, self.gradients, strict=True))

    def corrections(self, nodes: Iterable[str], mean: Float32s) -> dict[str, Float32s]:
        """What turns each node's gradient into the `mean` one."""
        own = self.by_node()
        return {node: mean - own[node] for node in nodes}

    def learn(
        self,
        updates: Mapping[str, Float32s],
        corrections: Mapping[str, Float32s],
        steps: Mapping[str, int],
        step_size: float,
    ) -> None:
        """From the updates that plain SGD made under these corrections."""
        own = self.by_node()
        for node in updates.keys() & corrections.keys():
            own[node][:] = -updates[node][: len(own[node])] / (steps[node] * step_size) - corrections[node]
