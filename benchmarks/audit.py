"""A membership audit: from a node's upload alone, can the cloud tell its training rows from held-out ones?

Each simulated node's rows are shuffled and halved, so that the halves differ by membership and nothing
else. The attacker also has a third part, drawn from the same link, to learn where rows are common anyway.
An AUC of 0.5 is a guess. An audit can find a leak; it cannot prove that there is none.
"""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import fedlark
from fedlark_core.config.data import DataConfig
from fedlark_edge.data.datasets import open_dataset
from fedlark_edge.data.simulator import simulate_link
from fedlark_methods.built_in.distillation.method import Upload, upload_rows

UPLOADS = {"raw": "real rows (kd-scr)", "smote": "plain SMOTE", "private": "default: SMOTE on a DP sample"}
LINKS = DataConfig(rows=1500, train_share=1 / 3, validation_share=1 / 3)
NEIGHBOURS = 10


def nearest_row(candidates, rows):
    return cdist(candidates, rows).min(axis=1)


def nearest_line(candidates, rows):
    """SMOTE puts new rows on lines through real ones, so two of them often point straight at one."""
    near = rows[np.argsort(cdist(candidates, rows), axis=1)[:, :NEIGHBOURS]] - candidates[:, None]
    first, second = np.triu_indices(near.shape[1], 1)
    start, along = near[:, first], near[:, second] - near[:, first]
    along /= np.maximum(np.linalg.norm(along, axis=2, keepdims=True), 1e-12)
    return np.linalg.norm(start - (start * along).sum(axis=2, keepdims=True) * along, axis=2).min(axis=1)


ATTACKS = {
    "nearest row": lambda candidates, upload, reference: nearest_row(candidates, upload),
    "nearest row, calibrated": lambda candidates, upload, reference: (
        nearest_row(candidates, upload) / (nearest_row(candidates, reference) + 1e-9)
    ),
    "nearest line": lambda candidates, upload, reference: nearest_line(candidates, upload),
}


def points(x, y):
    """Rows of different classes are far apart."""
    return np.column_stack([x, 10.0 * y]).astype(np.float64)


def audit(nodes: int = 24, seed: int = 0) -> pd.DataFrame:
    """The mean AUC over nodes, with a row for each kind of upload and a column for each attack."""
    frames = {
        f"link{i}": simulate_link(f"link{i}", LINKS, seed).sample(frac=1, random_state=seed).drop(columns="t")
        for i in range(nodes)
    }
    dataset = open_dataset(frames, LINKS, seed)
    found = []

    @fedlark.method("audit")
    def collect(job: fedlark.Job) -> fedlark.Outcome:
        for source in UPLOADS:
            survey = fedlark.findings(job, private=source == "private")
            encoding = survey.encoding
            asked = Upload(level=source, survey=survey, most_rows=10**6, privacy=job.config.privacy)
            for node, reply in job.ask(upload_rows(asked), "uploading").items():
                rows = dataset.read(node)
                members, others, reference = (
                    points(encoding.features(part), encoding.labels(part))
                    for part in (rows.train, rows.validation, rows.test)
                )
                is_other = np.arange(len(members) + len(others)) >= len(members)
                upload, candidates = points(reply.x, reply.y), np.vstack([members, others])
                aucs = {
                    name: roc_auc_score(is_other, attack(candidates, upload, reference))
                    for name, attack in ATTACKS.items()
                }
                found.append({"upload": source, **aucs})
        return job.evaluate(job.new_model(encoding))

    shares = LINKS.model_dump(include={"train_share", "validation_share"})
    fedlark.run(data=frames, seed=seed, methods=["audit"], settings={"data": shares})
    return pd.DataFrame(found).groupby("upload").mean().loc[list(UPLOADS)]


if __name__ == "__main__":
    table = audit()
    print(f"| upload | {' | '.join(table.columns)} |\n|---|{'---|' * len(table.columns)}")
    for source, aucs in table.iterrows():
        print(f"| {UPLOADS[source]} | {' | '.join(f'{auc:.3f}' for auc in aucs)} |")
    best = table.max(axis=1)
    print(f"\n| membership AUC | {best['private']:.3f} | SMOTE {best['smote']:.3f} | at most 0.55 |")
