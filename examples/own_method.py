"""Add a method: FedAvgM, which is FedAvg with momentum on the server (Hsu et al., arXiv:1909.06335).

Run it with `python examples/own_method.py`, or use it as a plugin:
`fedlark run --plugin examples/own_method.py --set methods=fedavg,fedavgm`.
"""

import numpy as np

import fedlark

MOMENTUM = 0.5


@fedlark.method("fedavgm")
def fedavgm(job: fedlark.Job) -> fedlark.Outcome:
    recipe = job.config.recipe
    model = job.new_model(fedlark.survey(job, private=False))
    # All that changes from round to round lives in `state`, which is checkpointed for you.
    state = {"weights": model.weights, "velocity": np.zeros_like(model.weights)}
    for round_ in job.rounds(state, job.federated(model, recipe)):
        updates = round_.train(model.with_weights(state["weights"]), recipe)
        state["velocity"] = MOMENTUM * state["velocity"] + fedlark.aggregate(job, updates)
        state["weights"] = state["weights"] + state["velocity"]
    return job.evaluate(model.with_weights(state["weights"]))


if __name__ == "__main__":
    print(fedlark.run(methods=["fedavg", "fedavgm"], rounds=5, local_epochs=1, settings={"data.nodes": 6}))
