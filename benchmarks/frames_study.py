"""The frame-error study: the `paper` preset and the default settings, each over several seeds.

python benchmarks/frames_study.py DATA [--seeds 3] [--out DIR]

With `--out`, finished runs are kept there and not repeated. `personal` gets two rivals of its own: each node
alone with the same network and encoding, and gradient boosting on all nodes' rows in one place.
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import fedlark
from fedlark_cloud.runs.comparison import gains_points, harmed
from fedlark_core.config.data import BUILT_IN, DataConfig
from fedlark_edge.data.datasets import open_dataset
from fedlark_methods.built_in.personal.method import Settings
from fedlark_methods.built_in.personal.ramps import fine_encoding

PUBLISHED = ["local", "fedavg", "dp-fed", "kd-scr", "kd-smote", "tf-kd", "ensemble"]
STUDIES = {
    "paper": ("paper", {}),
    "default": ("frames", {"methods": [*PUBLISHED, "personal", "alone-fine"]}),
    "default, plain SMOTE": ("frames", {"methods": ["local", "kd-smote"], "privacy.synthesis": "plain"}),
}


@fedlark.task
async def train_finely(
    node: fedlark.Node, start: fedlark.TrainedModel, recipe: fedlark.Recipe
) -> fedlark.Score:
    return node.score(await node.train(start, recipe, validation=node.examples(start.encoding)[1]))


@fedlark.method("alone-fine")
def alone_fine(job: fedlark.Job) -> fedlark.Outcome:
    same = Settings()
    start = job.new_model(fine_encoding(job, same.extra_inputs), same.model)
    return job.scored_round(train_finely(start, job.config.alone.recipe), job.alone())


def as_tables(data: str) -> dict[str, pd.DataFrame]:
    """Each node's rows as a table. Epsilon is then for one of these rows, and not for a raw log's report."""
    dataset, tables = open_dataset(data if data in BUILT_IN else Path(data), DataConfig(), 0), {}
    for node in dataset.nodes:
        rows = dataset.read(node)
        tables[node] = pd.concat(
            pd.DataFrame(part.values, columns=part.columns).assign(error=part.labels)
            for part in (rows.train, rows.validation, rows.test)
        ).reset_index(drop=True)
    return tables


def pooled_boosting(tables: dict[str, pd.DataFrame], seed: int) -> float:
    """Edge accuracy. Like `personal`, it learns from the validation rows too."""
    dataset = open_dataset(tables, DataConfig(), seed)
    nodes = [dataset.read(node) for node in dataset.nodes]
    known = [part for rows in nodes for part in (rows.train, rows.validation)]
    model = HistGradientBoostingClassifier(random_state=seed).fit(
        np.concatenate([part.values for part in known]), np.concatenate([part.labels for part in known])
    )
    return fmean(model.score(rows.test.values, rows.test.labels) for rows in nodes)


def line(study: str, name: str, results: list[fedlark.RunResult]) -> str:
    methods = [result.methods[name] for result in results]
    edge = [100 * method.edge_accuracy for method in methods]
    epsilons = [method.epsilon for method in methods if method.epsilon is not None]
    cells = [
        study,
        f"`{name}`",
        f"{fmean(edge):.1f}" + (f" ± {stdev(edge):.1f}" if len(edge) > 1 else ""),
        f"{100 * fmean(method.frame_accuracy for method in methods):.1f}",
        f"{fmean(method.log_loss for method in methods):.3f}",
        "-" if name == "local" else f"{fmean(harmed(gains_points(result)[name]) for result in results):.1f}",
        f"{fmean(method.uplink_bytes for method in methods) / 1e6:.2f}",
        f"{max(epsilons):.1f}" if epsilons else "-",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a path, or a built-in name such as colosseum")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    tables = as_tables(arguments.data)
    print("| settings | method | edge % | frame % | log loss | nodes harmed | MB sent | epsilon |")
    print("|---" * 8 + "|")
    for index, (study, (preset, settings)) in enumerate(STUDIES.items()):
        results = []
        for seed in range(arguments.seeds):
            out = arguments.out and arguments.out / f"study{index}-seed{seed}"
            resume = bool(out and out.exists())
            results.append(
                fedlark.run(preset, data=tables, seed=seed, settings=settings, out=out, resume=resume)
            )
        for name in results[0].methods:
            print(line(study, name, results), flush=True)
    pooled = [100 * pooled_boosting(tables, seed) for seed in range(arguments.seeds)]
    print(f"| scikit-learn's | pooled boosting | {fmean(pooled):.1f} | | | | | |")


if __name__ == "__main__":
    main()
