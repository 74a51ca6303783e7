"""A secure round in one process, beside Flower's SecAgg+ with the same neighbours and threshold.

    python benchmarks/secure_round.py FLOWER_VENV [--nodes 100] [--weights 100000] [--neighbours 10]

Neither side trains: a node's update is a fixed vector. A tenth of the nodes drop out after sharing their
keys, which is the dearest moment. Ours is a whole round of the engine, with its planning, its checkpoint and
each node's synced record. Flower's workflow calls its mod directly, with no transport and no serialization.
Both means are checked. Few neighbours favour Flower, whose secret sharing grows with their square.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
ROUNDS = 3


def update_of(index, weights):
    return np.random.default_rng(index).standard_normal(weights, np.float32) / 100


def drops(index):
    return index % 10 == 0


def expected_mean(nodes, weights):
    return np.mean([update_of(index, weights) for index in range(nodes) if not drops(index)], axis=0)


def now():
    return np.array([time.perf_counter(), time.process_time()])


def ours(nodes, weights, neighbours):
    import fedlark

    updates, indexes, ends, errors = {}, {}, [], []

    @fedlark.task
    def fixed_update(node: fedlark.Node, model: fedlark.TrainedModel) -> fedlark.Update:
        if drops(indexes[node.id]):
            raise fedlark.SkipError("it drops out")
        return fedlark.Update(update=updates[node.id])

    @fedlark.method("fixed")
    def fixed(job):
        encoding = fedlark.survey(job)
        width = int(weights**0.5) - 10
        while (
            len((model := job.new_model(encoding, fedlark.ModelSpec(hidden=(width, width)))).weights)
            < weights
        ):
            width += 1
        indexes.update({node: index for index, node in enumerate(job.nodes)})
        updates.update({node: update_of(index, len(model.weights)) for node, index in indexes.items()})
        state, expected = {"weights": model.weights}, expected_mean(nodes, len(model.weights))
        ends.append(now())
        for round_ in job.rounds(state, job.federated(model, job.config.recipe)):
            round_.updates(fixed_update(model.with_weights(state["weights"])), model, mean := job.reducer())
            state["weights"] = state["weights"] + mean.result()
            errors.append(np.abs(mean.result() - expected).max())
        ends.append(now())
        return job.evaluate(model)

    settings = {"data.nodes": nodes, "data.rows": 100, "aggregation.neighbours": neighbours}
    fedlark.run(methods=["fixed"], rounds=ROUNDS, local_steps=1, share="sums", settings=settings)
    return [*(ends[1] - ends[0]) / ROUNDS, max(errors)]


def flower(nodes, weights, neighbours):
    from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
    from flwr.client.mod import secaggplus_mod
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
    from flwr.compat.common import recorddict_compat as compat
    from flwr.server import LegacyContext
    from flwr.server.compat.grid_client_proxy import GridClientProxy
    from flwr.server.workflow import SecAggPlusWorkflow, constant
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    ids = range(10, 10 + nodes)
    updates = {node: ndarrays_to_parameters([update_of(node - ids[0], weights)]) for node in ids}
    contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in ids}

    def fit(message, context):
        result = FitRes(Status(Code.OK, ""), updates[context.node_id], 1, {})
        return Message(compat.fitres_to_recorddict(result, keep_input=True), reply_to=message)

    class DirectGrid:
        def send_and_receive(self, messages, timeout=None):
            replies = []
            for message in messages:
                node, content = message.metadata.dst_node_id, message.content
                if content.array_records and drops(node - ids[0]):
                    continue
                # The mod changes its message's settings, which the workflow shares among the nodes.
                own = {name: ConfigRecord(dict(record)) for name, record in content.config_records.items()}
                message.content = RecordDict({**content, **own})
                replies.append(secaggplus_mod(message, contexts[node], fit))
            return replies

    grid, context = DirectGrid(), LegacyContext(Context(1, 1, {}, RecordDict(), {}))
    for node in ids:
        context.client_manager.register(GridClientProxy(node, grid, 1))
    context.state[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    context.state[constant.MAIN_PARAMS_RECORD] = ArrayRecord([np.zeros(weights, np.float32)])
    workflow = SecAggPlusWorkflow(neighbours + 1, neighbours // 2 + 1, max_weight=1)
    start = now()
    workflow(grid, context)
    taken = now() - start
    [mean] = context.state[constant.MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    return [*taken, np.abs(mean - expected_mean(nodes, weights)).max()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", help="Flower's environment")
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--weights", type=int, default=100_000)
    parser.add_argument("--neighbours", type=int, default=10, choices=range(4, 100, 2), metavar="EVEN")
    parser.add_argument("--as-flower", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    size = options.nodes, options.weights, options.neighbours
    if options.as_flower:
        raise SystemExit(print(json.dumps(list(map(float, flower(*size))))))
    command = [Path(options.venv, "bin/python"), __file__, options.venv, "--as-flower"]
    command += [f"--{name}={getattr(options, name)}" for name in ("nodes", "weights", "neighbours")]
    with TemporaryDirectory() as folder:
        quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_LOG_LEVEL": "ERROR", "FLWR_HOME": folder}
        printed = subprocess.check_output(command, env=os.environ | quiet, text=True)
    (their_s, their_cpu_s, their_error), (our_s, our_cpu_s, our_error) = json.loads(printed), ours(*size)
    assert max(their_error, our_error) < 1e-4, (their_error, our_error)
    print(f"CPU time: ours {our_cpu_s:.2f} s, Flower's {their_cpu_s:.2f} s, {their_cpu_s / our_cpu_s:.1f}x")
    print(f"largest error of the mean: ours {our_error:.1e}, Flower's {their_error:.1e}")
    work = f"a secure round of {options.nodes} nodes, {options.weights:,} weights and {size[2]} neighbours"
    print(f"| {work} | {our_s:.2f} s | Flower's SecAgg+: {their_s:.1f} s | {their_s / our_s:.1f}x |")
