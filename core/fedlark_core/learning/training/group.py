"""The training loop: plain or DP-SGD, for a group of nodes that step together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedlark_core.arrays import Float32s
from fedlark_core.config.model import Recipe
from fedlark_core.learning.models.architecture import Architecture
from fedlark_core.learning.models.randomness import module_generator
from fedlark_core.learning.objectives import Objective
from fedlark_core.learning.training.batches import Feed, Sampler
from fedlark_core.learning.training.descent import Descent
from fedlark_core.learning.training.early_stopping import EarlyStopping
from fedlark_core.learning.training.grouping import Grouping
from fedlark_core.learning.training.inputs import Moments, Trained
from fedlark_core.learning.training.mlp_stack import MlpStack
from fedlark_core.learning.training.module_stack import Member, SeparateStack
from fedlark_core.learning.training.stack import Stack
from fedlark_core.learning.training.vmap_stack import PrivateStack, VmapStack
from fedlark_core.secure_random import normals32


class _Node:
    """One training's progress."""

    def __init__(self, sampler: Sampler, patience: int | None) -> None:
        self.sampler, self.training = sampler, sampler.training
        self.stopping = EarlyStopping(patience)
        validation = self.training.validation
        self.validation = validation if validation is not None and len(validation[1]) else None

    def next_pause(self, step: int) -> int:
        """The next step after which this node is validated or finished."""
        if self.validation is None:
            return self.training.steps
        return min(self.training.steps, (step // self.sampler.epoch_steps + 1) * self.sampler.epoch_steps)


class Group:
    """Trainings of one kind. A node leaves the stack when it is finished, so it costs the others nothing."""

    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        objective: Objective,
        samplers: Sequence[Sampler],
        grouping: Grouping,
        device: str,
    ) -> None:
        self._architecture, self._objective, self._device = architecture, objective, device
        self._nodes = [_Node(sampler, recipe.patience) for sampler in samplers]
        self._feed = Feed(architecture, objective, samplers, grouping.batch_rows, device)
        self._stack = self._new_stack(grouping.least_nodes)
        self._descent = self._start_descent(recipe)

    def run(self) -> list[Trained]:
        everyone, results, step = self._nodes, {}, 0
        while True:
            pauses = [node.next_pause(step) for node in self._nodes]
            self._take_steps(step, step := min(pauses))
            paused = {place: self._stack.vector(place) for place, at in enumerate(pauses) if at == step}
            self._validate(paused)
            for place, weights in paused.items():
                if result := self._result(place, weights, step):
                    results[self._nodes[place]] = result
            staying = [place for place, node in enumerate(self._nodes) if node not in results]
            if not staying:
                return [results[node] for node in everyone]
            if len(staying) < len(self._nodes):
                self._keep(staying)

    def _take_steps(self, start: int, end: int) -> None:
        stack, limits = self._stack, None
        private = [privacy for node in self._nodes if (privacy := node.training.privacy)]
        if private:
            bounds = [
                each.clip / node.sampler.batch_rows for each, node in zip(private, self._nodes, strict=True)
            ]
            limits = stack.weights.new_tensor(bounds).view(-1, 1, 1)
            deviations = limits[:, 0] * limits.new_tensor([[each.noise_multiplier] for each in private])
            streams, sizes = [each.stream for each in private], [block.shape[1] for block in stack.blocks]
        for step in range(start, end):
            stack.backpropagate(self._feed.parts(step), self._objective, limits)
            if private:
                noise = torch.from_numpy(normals32(streams, sum(sizes))).to(self._device)
                for block, own in zip(stack.blocks, noise.split_with_sizes(sizes, 1), strict=True):
                    block.addcmul_(own, deviations)
            self._descent.step(stack.weights, stack.gradient)

    def _validate(self, weights: dict[int, Float32s]) -> None:
        """Of the nodes at these places, those that have validation rows."""
        rows = {place: own for place in weights if (own := self._nodes[place].validation)}
        outputs = self._architecture.logits_of_each(
            [weights[place] for place in rows], [x for x, _ in rows.values()], self._device
        )
        for (place, (_, y)), logits in zip(rows.items(), outputs, strict=True):
            self._nodes[place].stopping.observe(weights[place], self._objective.fit(logits, y))

    def _result(self, place: int, weights: Float32s, step: int) -> Trained | None:
        """None while the node is not finished."""
        node = self._nodes[place]
        if step < node.training.steps and not node.stopping.exhausted:
            return None
        best = weights if node.stopping.best is None else node.stopping.best
        moments = self._moments(place) if node.training.moments else None
        return Trained(best, step, node.sampler.rows_processed(step), moments)

    def _keep(self, places: list[int]) -> None:
        old = self._stack
        self._nodes = [self._nodes[place] for place in places]
        self._feed.keep(places)
        self._stack = old.of(places)
        for name, tensor in self._descent.tensors.items():
            self._descent.tensors[name] = self._stack.pack(old.unpack(tensor)[places])

    def _new_stack(self, least_nodes: int) -> Stack:
        architecture, trainings = self._architecture, [node.training for node in self._nodes]
        if architecture.mlp:
            return MlpStack(architecture.mlp, self._by_node([each.weights for each in trainings]))
        members = [Member(each.weights, module_generator(each.seed)) for each in trainings]
        if trainings[0].privacy:
            return PrivateStack(architecture, members, self._device, least_nodes=1)
        if len(members) < least_nodes:
            return SeparateStack(architecture, members, self._device)
        return VmapStack(architecture, members, self._device, least_nodes)

    def _start_descent(self, recipe: Recipe) -> Descent:
        descent, pack, trainings = Descent(recipe), self._stack.pack, [node.training for node in self._nodes]
        if corrections := [training.correction for training in trainings if training.correction is not None]:
            descent.tensors["offset"] = pack(self._by_node(corrections))
        if recipe.proximal:  # mu (w - start) is weight decay, plus a constant
            descent.tensors["offset"] = (
                descent.tensors.get("offset", 0) - recipe.proximal * self._stack.weights
            )
        if resumed := [training.moments for training in trainings if training.moments]:
            descent.steps = resumed[0].steps
            descent.tensors["first"] = pack(self._by_node([moments.first for moments in resumed]))
            descent.tensors["second"] = pack(self._by_node([moments.second for moments in resumed]))
        return descent

    def _moments(self, place: int) -> Moments:
        first, second = (
            self._stack.unpack(self._descent.tensors[name])[place].cpu().numpy()
            for name in ("first", "second")
        )
        return Moments(first, second, self._descent.steps)

    def _by_node(self, vectors: Sequence[Float32s]) -> Tensor:
        parameters = [vector[: self._architecture.parameter_count] for vector in vectors]
        return torch.from_numpy(np.array(parameters, np.float32)).to(self._device)
