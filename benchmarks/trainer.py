"""The stacked trainer beside a sliced torch loop and Opacus, on workload W and one thread.

Times are CPU times, the least of a few repeats. Fedlark's DP-SGD has Poisson sampling and cryptographic
noise; Opacus is given the advantage of ready-made batches of a fixed size, and torch's own generator.
"""

import copy
import time
import warnings

import torch
import workload_w as w
from opacus import PrivacyEngine
from torch.utils.data import DataLoader, TensorDataset

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.learning.models.architecture import architecture
from fedlark_core.learning.training.trainer import DpSgd, Training, train
from fedlark_core.secure_random import SecureStream

STUDENT = architecture(ModelSpec(**w.SETTINGS["model"]), w.WIDTHS[0], 2)
RECIPE = Recipe(**w.SETTINGS["recipe"])
EPOCH_STEPS = -(-w.TRAIN_ROWS // w.BATCH_ROWS)
NOISE_MULTIPLIER, CLIP = 1.0, 1.2


def cpu_s(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def fedlark_epoch(nodes, private=False):
    def training(index):
        x, y = (part.numpy() for part in w.training_tensors(index))
        privacy = (
            DpSgd(NOISE_MULTIPLIER, w.BATCH_ROWS / w.TRAIN_ROWS, CLIP, SecureStream()) if private else None
        )
        return Training(weights, x, y, EPOCH_STEPS, index, privacy=privacy)

    weights = STUDENT.initial(0)
    return lambda: train(STUDENT, RECIPE, [training(index) for index in range(nodes)])


def torch_epoch(nodes):
    weights = w.current_weights()
    return lambda: [w.torch_epoch(weights, index) for index in range(nodes)]


def opacus_rows_per_s(mode):
    """It trains one node at a time, so its rate does not depend on their number."""
    module, (x, y) = copy.deepcopy(w.torch_model()), w.training_tensors(0)
    criterion = torch.nn.CrossEntropyLoss()
    module, optimizer, *wrapped, _ = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), lr=RECIPE.learning_rate, momentum=RECIPE.momentum),
        criterion=criterion,
        data_loader=DataLoader(TensorDataset(x, y), w.BATCH_ROWS),
        noise_multiplier=NOISE_MULTIPLIER,
        max_grad_norm=CLIP,
        grad_sample_mode=mode,
    )
    criterion = wrapped[0] if wrapped else criterion

    def epoch():
        for batch in torch.randperm(w.TRAIN_ROWS).split(w.BATCH_ROWS):
            optimizer.zero_grad()
            criterion(module(x[batch]), y[batch]).backward()
            optimizer.step()

    return w.TRAIN_ROWS / cpu_s(epoch, repeats=5)


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)  # Opacus warns that its generator is not secure
    print("| work | fedlark | against | ratio or target |\n|---|---|---|---|")
    for nodes, repeats, target in [(100, 3, " (target 2.5x)"), (1, 30, "")]:
        ours, theirs = cpu_s(fedlark_epoch(nodes), repeats), cpu_s(torch_epoch(nodes), repeats)
        print(
            f"| an epoch of W, {nodes} node{'s' * (nodes > 1)}, one thread "
            f"| {ours * 1e3:,.1f} ms ({ours / nodes / EPOCH_STEPS * 1e6:.0f} µs a step) "
            f"| sliced torch loop, {theirs * 1e3:,.1f} ms | {theirs / ours:.1f}x{target} |"
        )
    ours = 32 * EPOCH_STEPS * w.BATCH_ROWS / cpu_s(fedlark_epoch(32, private=True), repeats=5)
    theirs, mode = max((opacus_rows_per_s(mode), mode) for mode in ("hooks", "ghost"))
    print(
        f"| DP-SGD on W, 32 nodes, one thread | {ours:,.0f} rows/s "
        f"| Opacus's fastest mode ({mode}), {theirs:,.0f} rows/s | {ours / theirs:.1f}x (target 8x) |"
    )


if __name__ == "__main__":
    main()
