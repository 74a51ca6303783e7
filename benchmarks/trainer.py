"""The trainer beside a sliced torch loop and Opacus, on one thread.

    python benchmarks/trainer.py [WORKLOAD ...]

Times are CPU times, the least of a few repeats. Fedlark's DP-SGD has Poisson sampling and cryptographic
noise; Opacus is given the advantage of ready-made batches of a fixed size, and torch's own generator.
"""

import copy
import sys
import time
import warnings

import torch
from opacus import PrivacyEngine
from opacus.layers import DPGRU
from torch.utils.data import DataLoader, TensorDataset
from workloads import (
    MOMENTUM,
    RATE,
    WORKLOADS,
    W,
    current_weights,
    torch_epoch,
    torch_model,
    training_tensors,
)

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.learning.models.architecture import architecture
from fedlark_core.learning.models.registry import register_model
from fedlark_core.learning.training.trainer import DpSgd, Training, train
from fedlark_core.secure_random import SecureStream

NODES, NOISE_MULTIPLIER, CLIP = 32, 1.0, 1.2


def cpu_s(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def fedlark_epoch(workload, nodes, private=False):
    def training(index):
        x, y = (part.numpy() for part in training_tensors(workload, index))
        rate = workload.batch_rows / workload.train_rows
        privacy = DpSgd(NOISE_MULTIPLIER, rate, CLIP, SecureStream()) if private else None
        return Training(weights, x, y, workload.epoch_steps, index, privacy=privacy)

    if workload is not W:
        register_model(workload.name, workload.factory)
    model = architecture(ModelSpec(name=workload.name), workload.inputs, 2)
    weights, recipe = model.initial(0), Recipe(**workload.settings["recipe"])
    return lambda: train(model, recipe, [training(index) for index in range(nodes)])


def opacus_epoch(workload, mode):
    """It trains one node at a time, so its rate does not depend on their number."""
    module, (x, y) = copy.deepcopy(torch_model(workload)), training_tensors(workload, 0)
    if hasattr(module, "recurrent"):  # Opacus needs its own GRU
        module.recurrent = DPGRU(4, module.recurrent.hidden_size, batch_first=True)
    criterion = torch.nn.CrossEntropyLoss()
    module, optimizer, *wrapped, _ = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), lr=RATE, momentum=MOMENTUM, fused=True),
        criterion=criterion,
        data_loader=DataLoader(TensorDataset(x, y), workload.batch_rows),
        noise_multiplier=NOISE_MULTIPLIER,
        max_grad_norm=CLIP,
        grad_sample_mode=mode,
        poisson_sampling=False,
    )
    criterion = wrapped[0] if wrapped else criterion

    def epoch():
        for batch in torch.randperm(len(x)).split(workload.batch_rows):
            optimizer.zero_grad()
            criterion(module(x[batch]), y[batch]).backward()
            optimizer.step()

    return epoch


def fastest_opacus_s(workload):
    times = {}
    for mode in ("hooks", "ghost", "ew"):
        try:
            times[mode] = cpu_s(opacus_epoch(workload, mode), repeats=2)
        except (NotImplementedError, RuntimeError, AssertionError) as error:
            print(f"Opacus's mode {mode} cannot take {workload.name}: {error}"[:120], file=sys.stderr)
    return min(zip(times.values(), times, strict=True))


def compare(name, workload):
    weights = current_weights(workload)
    theirs = cpu_s(lambda: torch_epoch(workload, weights, 0), repeats=5)
    ours, alone = cpu_s(fedlark_epoch(workload, NODES)) / NODES, cpu_s(fedlark_epoch(workload, 1), repeats=5)
    print(
        f"| an epoch of {name}, one thread | {ours * 1e3:,.1f} ms a node among {NODES}, "
        f"{alone * 1e3:,.1f} ms alone "
        f"| sliced torch loop, {theirs * 1e3:,.1f} ms | {theirs / ours:.1f}x, {theirs / alone:.1f}x |"
    )
    theirs, mode = fastest_opacus_s(workload)
    ours = cpu_s(fedlark_epoch(workload, NODES, private=True), repeats=2) / NODES
    alone = cpu_s(fedlark_epoch(workload, 1, private=True))
    print(
        f"| the same with DP-SGD | {ours * 1e3:,.1f} ms, {alone * 1e3:,.1f} ms alone "
        f"| Opacus's fastest mode ({mode}), {theirs * 1e3:,.1f} ms "
        f"| {theirs / ours:.1f}x, {theirs / alone:.1f}x |",
        flush=True,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)  # Opacus warns that its generator is not secure
    print("| work | fedlark | against | ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or WORKLOADS:
        compare(name, WORKLOADS[name])
