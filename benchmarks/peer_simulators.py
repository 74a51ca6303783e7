"""`peer_simulators.py flower|pfl WORKLOAD NODES ROUNDS`: a peer's simulator, in the peer's own Python.

The last line printed is the time at which each round ended. `simulation.py` starts this.
"""

import json
import os
import sys
import time
from functools import partial

import workloads as w


def flower(workload, nodes, rounds, mark):
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client, server = ClientApp(), ServerApp()

    @client.train()
    def train(message, context):
        weights = w.torch_epoch(
            workload, message.content["arrays"].to_numpy_ndarrays(), context.node_config["partition-id"]
        )
        content = {
            "arrays": ArrayRecord(weights),
            "metrics": MetricRecord({"num-examples": workload.train_rows}),
        }
        return Message(RecordDict(content), reply_to=message)

    @server.main()
    def serve(grid, context):
        def poll_quickly(messages, *, timeout=None):
            pending, replies = set(grid.push_messages(messages)), []
            while pending:
                time.sleep(0.1)
                replies += grid.pull_messages(pending)
                pending -= {reply.metadata.reply_to_message_id for reply in replies}
            assert len(replies) in (0, nodes) and not any(reply.has_error() for reply in replies)
            return replies

        grid.send_and_receive = poll_quickly
        strategy = FedAvg(fraction_evaluate=0.0, min_available_nodes=nodes, min_train_nodes=nodes)
        strategy.start(
            grid, ArrayRecord(w.current_weights(workload)), num_rounds=rounds, evaluate_fn=lambda *_: mark()
        )

    one_actor_a_core = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, client, nodes, backend_config=one_actor_a_core)


def pfl(workload, nodes, rounds, mark):
    import torch
    from pfl import algorithm, hyperparam
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, dataset, sampling
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    class Marker(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            mark()
            return False, Metrics()

    module = w.torch_model(workload)
    module.loss = lambda x, y, eval=False: torch.nn.functional.cross_entropy(module.train()(x), y)
    module.metrics = lambda x, y, eval=True: {}
    users = FederatedDataset(
        lambda index: dataset.Dataset(w.training_tensors(workload, index)),
        sampling.get_user_sampler("minimize_reuse", list(range(nodes))),
    )
    schedule = algorithm.NNAlgorithmParams(
        central_num_iterations=rounds,
        evaluation_frequency=rounds + 1,
        train_cohort_size=nodes,
        val_cohort_size=0,
    )
    algorithm.FederatedAveraging().run(
        schedule,
        SimulatedBackend(users, None),
        PyTorchModel(
            module,
            partial(torch.optim.SGD, momentum=w.MOMENTUM, fused=True),
            torch.optim.SGD(module.parameters(), lr=1),
        ),
        hyperparam.NNTrainHyperParams(
            local_learning_rate=w.RATE, local_num_epochs=1, local_batch_size=workload.batch_rows
        ),
        hyperparam.NNEvalHyperParams(local_batch_size=None),
        callbacks=[Marker()],
    )
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    ends_s = []
    simulate = {"flower": flower, "pfl": pfl}[sys.argv[1]]
    simulate(
        w.WORKLOADS[sys.argv[2]],
        int(sys.argv[3]),
        int(sys.argv[4]),
        lambda: ends_s.append(time.perf_counter()),
    )
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(ends_s))
