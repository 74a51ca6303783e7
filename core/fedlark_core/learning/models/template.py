"""A model's module: built, tried once so that any fault is named before training, and copied for each use."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedlark_core.errors import FedlarkError
from fedlark_core.learning.models.examples import ExampleType
from fedlark_core.learning.models.randomness import seed_dropout, seeded_torch
from fedlark_core.learning.models.substitutes import (
    LEAST_ONEDNN_PRODUCTS,
    Function,
    onednn,
    substituting,
    with_own_draws,
)
from fedlark_core.learning.models.trials import (
    Meter,
    RandomFunctions,
    Snapshot,
    agree,
    cause_of,
    has_hooks,
    is_identical,
    is_scripted,
    python_generators,
    trial,
)
from fedlark_core.learning.models.weights import (
    Layout,
    buffer_fault,
    carried,
    parameter_fault,
    reals,
    trainable,
)

TRIAL_ROWS = 5

# They are about how the trainer uses torch, which is nothing that a user could change.
warnings.filterwarnings(
    "ignore", "There is a performance drop because we have not yet implemented the batching"
)
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


class Template:
    """A module from examples to `outputs` numbers each, and what a trial showed of its habits."""

    def __init__(
        self, name: str, factory: Callable[[], nn.Module], example: ExampleType, outputs: int
    ) -> None:
        self.name, self.outputs = name, outputs
        self._factory, self._example = factory, example
        self.fails_on_one_row = self._is_rebuilt = False
        self.random_functions: set[Function] = set()
        """Those that it calls in training, if they can all draw from a node's own generator."""
        self._random_beyond_dropout: set[Function] = set()
        self.borrows_generator = False
        """True if it needs torch's one generator instead."""
        self._onednn_works = cache(self._takes_onednn)
        self.module = self.build(0)
        self._largest_matrix = max(
            (each.numel() for each in self.module.parameters() if each.dim() == 2), default=0
        )
        if cause := parameter_fault(self.module):
            raise self.fault(cause)
        with trial(), self.failing("in training"):
            self._is_rebuilt = not self._copies_faithfully()
            self.fails_on_one_row = not self._takes_one_row()
            self._try_training()
            with RandomFunctions() as functions:
                self.call(self.copy(), self.trial_rows())
            self.draws_in_evaluation = bool(functions.found)
            self.mixes_rows = self._mixes_rows()
            """Whether, in training, a row's outputs depend on the other rows of its batch."""
            self.takes_padding = self._takes_padding()
            """Whether more rows in a batch would change nothing for the others."""
        self.layout = Layout(self.module, self.changing_buffers)

    def build(self, seed: int) -> nn.Module:
        """A new module with fresh weights, in evaluation mode."""
        with trial(seed), torch.no_grad():
            with self.failing(f"to be built for {self._example} and {self.outputs} outputs"):
                module = self._factory()
            if not isinstance(module, nn.Module):
                raise self.fault(f"must be a torch.nn.Module, but its factory gave {type(module).__name__}")
            module = getattr(module, "_orig_mod", module).cpu().eval()  # what torch.compile wrapped
            types = {each.dtype for each in module.parameters()} - {torch.float32, torch.complex64}
            for parameter in module.parameters():
                if parameter.dtype in types and (parameter.is_floating_point() or parameter.is_complex()):
                    parameter.data = parameter.to(
                        torch.complex64 if parameter.is_complex() else torch.float32
                    )
            cast = (
                f", once its {types.pop()} weights are cast to the 32 bits in which they travel"
                if types
                else ""
            )
            with self.failing(f"on {self._example}{cast}"):
                try:
                    self.call(module, self.trial_rows())  # this also gives lazy layers their weights
                except RuntimeError:  # a buffer made from numpy has 64 bits, often by accident
                    self.call(module.float(), self.trial_rows())
        return module

    def copy(self) -> nn.Module:
        return self.build(0) if self._is_rebuilt else copy.deepcopy(self.module)

    def call(self, module: nn.Module, x: Tensor) -> Tensor:
        """(rows, outputs) in float32. The module may write to `x`."""
        if (rows := x.shape[0]) > 1 or not self.fails_on_one_row:
            return self._as_rows(module(x), rows)
        # BatchNorm can take no statistics from a lone row, and `squeeze` would take its axis away.
        norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm) and layer.training]
        for layer in norms:
            layer.eval()
        out = self.call(module, torch.cat([x, x]))[:1]
        for layer in norms:
            layer.train()
        return out

    def alone(
        self, module: nn.Module, generator: np.random.Generator | None = None
    ) -> Callable[[Tensor], Tensor]:
        """`call`, for a module that runs by itself. For training it is tied to its node's generator."""
        random = self._random_beyond_dropout if generator else ()
        generators = [generator] if generator else []
        if generator and self.random_functions:
            seed_dropout(module, generator)

        def run(x: Tensor) -> Tensor:
            is_large = x.is_cpu and x.shape[0] * self._largest_matrix >= LEAST_ONEDNN_PRODUCTS
            faster = onednn(LEAST_ONEDNN_PRODUCTS) if is_large and self._onednn_works() else {}
            with substituting(with_own_draws(faster, random, generators)):
                return self.call(module, x)

        return run

    def trial_rows(self, count: int = TRIAL_ROWS, seed: int = 0) -> Tensor:
        dtype = torch.complex64 if self._example.is_complex else torch.float32
        return torch.randn(
            count, *self._example.shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)
        )

    def fault(self, cause: str) -> FedlarkError:
        return FedlarkError(f"model {self.name!r} {cause}")

    @contextmanager
    def failing(self, when: str) -> Iterator[None]:
        """Turns whatever the module's own code raises into one line."""
        try:
            yield
        except FedlarkError:
            raise
        except Exception as error:
            raise self.fault(f"fails {when}: {cause_of(error)}") from error

    @property
    def is_random(self) -> bool:
        return self.borrows_generator or bool(self.random_functions)

    def _mixes_rows(self) -> bool:
        x, other = self.trial_rows(), self.trial_rows(seed=1)
        other[2] = x[2]
        return not is_identical(*(self._outputs(rows, training=True)[2] for rows in (x, other)))

    def _takes_padding(self) -> bool:
        if self.changing_buffers or self.hidden_state or self.borrows_generator or self.mixes_rows:
            return False
        x, training = self.trial_rows(), not self.is_random
        return agree(self._outputs(x, training)[:1], self._outputs(x[:1], training))

    def _takes_onednn(self) -> bool:
        """A checkpoint or a second derivative would not."""
        x, results = self.trial_rows(16), []
        with suppress(Exception):
            for substitutes in (onednn(least_products=0), {}):
                module = self.copy().train()
                with trial():
                    with substituting(substitutes):
                        out = self.call(module, x.clone())
                    results.append(self._backwards(module, out))
            return agree(*results)
        return False

    def _outputs(self, x: Tensor, training: bool) -> Tensor:
        with seeded_torch(0):
            return self.call(self.copy().train(training), x.clone()).detach()

    def _as_rows(self, out: object, rows: int) -> Tensor:
        if isinstance(out, Tensor) and out.shape == (rows, self.outputs) and out.dtype == torch.float32:
            return out
        if not isinstance(out, Tensor):
            raise self.fault(f"must give one tensor, but gave a {type(out).__name__}")
        if out.is_complex():
            raise self.fault("must give real outputs, but gave complex ones: end it with abs or view_as_real")
        if out.numel() != rows * self.outputs or (rows > 1 and len(out) != rows):
            raise self.fault(
                f"must give {self.outputs} outputs a row, but gave shape {tuple(out.shape)} for {rows} rows"
            )
        return out.reshape(rows, self.outputs).float()

    def _copies_faithfully(self) -> bool:
        """A deep copy loses hooks on tensors, and its closures still point into the original."""
        fresh = self.build(0)
        if {*map(id, fresh.parameters())} & {*map(id, self.module.parameters())}:
            return True  # its factory keeps handing out the same layers, so only a copy can be a node's own
        if is_scripted(fresh) or has_hooks(fresh):
            return False
        with suppress(Exception):
            copied = copy.deepcopy(fresh)
            return agree(
                *(self.gradient(module.train(), self.trial_rows(seed=1)) for module in (copied, fresh))
            )
        return False

    def _takes_one_row(self) -> bool:
        with suppress(Exception):
            for training in (False, True):
                self.call(self.copy().train(training), self.trial_rows(1))
            return True
        return False

    def _try_training(self) -> None:
        module, x = self.copy().train(), self.trial_rows()
        before, generators = Snapshot(module), python_generators()
        with RandomFunctions() as functions:
            out = self.call(module, x.clone())
        if not out.requires_grad:
            raise self.fault("cannot be trained: no gradient leads from its outputs to its parameters")
        self.uses_python_generator = generators != python_generators()
        changed, buffers = before.changed(), carried(module).keys() - dict(module.named_parameters()).keys()
        self.changing_buffers = [name for name in changed if name in buffers]
        self.hidden_state = [name for name in changed if name not in buffers]
        """What else changes in a training pass: attributes, unsaved buffers, or parameters."""
        if cause := buffer_fault(self.module, module, self.changing_buffers):
            raise self.fault(f"cannot be averaged: {cause}")
        with RandomFunctions() as others:
            self.call(seed_dropout(self.copy().train(), np.random.default_rng(0)), x.clone())
        self.random_functions, self._random_beyond_dropout = functions.found, others.found
        forwards, both_ways = np.random.default_rng(0), np.random.default_rng(0)
        with Meter() as meter:
            self.alone(self.copy().train(), forwards)(x.clone())
            self.gradient(self.copy().train(), x, both_ways)
        # A checkpoint draws again on the way back, and can rewind only torch's generator.
        if meter.draws or forwards.random() != both_ways.random():
            self.random_functions, self._random_beyond_dropout, self.borrows_generator = set(), set(), True
        self.call(module, self.trial_rows(1))

    def gradient(self, module: nn.Module, x: Tensor, generator: np.random.Generator | None = None) -> Tensor:
        """For a trial: of a fixed mixture of the outputs, in all trainable parameters."""
        with seeded_torch(0, str(x.device)):
            module.zero_grad()
            return self._backwards(module, self.alone(module, generator)(x.clone()))

    def _backwards(self, module: nn.Module, out: Tensor) -> Tensor:
        torch.autograd.backward(out, self.trial_errors(len(out)).to(out.device))
        slopes = [
            torch.zeros_like(each) if each.grad is None else each.grad for each in trainable(module).values()
        ]
        return torch.cat([reals(each.to_dense()).reshape(-1) for each in slopes])

    def trial_errors(self, rows: int) -> Tensor:
        return torch.randn(self.outputs, generator=torch.Generator().manual_seed(0)).expand(rows, -1)
