"""Secure runs beside plain ones, with 30% of the nodes falling silent at one step of every round.

    python benchmarks/secure_dropouts.py FOLDER_OF_TABLES

A node that falls silent at the last step is already in the sum, so that run stands beside one with no loss.
Energy is modelled.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import fedlark_methods.built_in  # noqa: F401
from fedlark_core.config.build import build_config
from fedlark_core.seeds import generator_for
from fedlark_core.wire.messages import Reply
from support.engine import Rig

STEPS = "OfferKeys", "ShareSecrets", "Train", "Unmask"
TEN_ROUNDS = {"rounds": 10, "local_steps": 40}
CASES = [
    ("fedavg", TEN_ROUNDS, STEPS),
    *((method, TEN_ROUNDS, STEPS[2:]) for method in ("fedprox", "fedadam", "dp-fed")),
    ("personal", {}, STEPS[2:]),
]


def report(method, settings, step, share):
    nodes = []

    def meddle(order, reply):
        if order.task_kind.replace("train_privately", "Train") != step or not order.round:
            return reply
        gone = generator_for(1, "d", order.round).permutation(nodes)[: round(0.3 * len(nodes))]
        return Reply(reply.node, absence="missing", reason="it is silent") if reply.node in gone else reply

    def ask_singly(order, *rest):
        nodes[:] = nodes or sorted(order.nodes)
        return Rig.ask(rig, replace(order, bundling_json=""), *rest)

    with TemporaryDirectory() as folder:
        config = build_config("frames", {"methods": [method], **settings})
        rig = Rig(Path(folder), config, meddle, data=Path(sys.argv[1]), share=share)
        rig.ask = ask_singly
        found = rig.run().methods[method]
    print(f"| {method} | {share} | {step} | {found.edge_accuracy:.2%} | {found.energy_j:.1f} J |", flush=True)


if __name__ == "__main__":
    print("| method | level | silent at | accuracy | energy |\n|---|---|---|---|---|")
    for method, settings, steps in CASES:
        for step, share in [("none", "updates"), ("Train", "updates"), *((step, "sums") for step in steps)]:
            report(method, settings, step, share)
