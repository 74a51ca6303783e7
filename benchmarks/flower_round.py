"""Workload W on Flower's `start_server`, in Flower's own Python. `grpc_round.py` starts this.

flower_round.py ADDRESS server NODES PROGRESS_FILE
flower_round.py ADDRESS client INDEX
"""

import sys
from pathlib import Path

from workloads import W, current_weights, torch_epoch


def server(address, nodes, progress_file):
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvg

    def note_round(number, weights, config):
        with Path(progress_file).open("a") as file:
            file.write("." if number else "")

    everyone = {"min_fit_clients": int(nodes), "min_available_clients": int(nodes)}
    strategy = FedAvg(fraction_evaluate=0, accept_failures=False, evaluate_fn=note_round, **everyone)
    start_server(server_address=address, config=ServerConfig(num_rounds=10**6), strategy=strategy)


def client(address, index):
    from flwr.client import NumPyClient, start_client

    class Trainer(NumPyClient):
        def get_parameters(self, config):
            return current_weights(W)

        def fit(self, parameters, config):
            return torch_epoch(W, parameters, int(index)), W.train_rows, {}

    start_client(server_address=address, client=Trainer().to_client(), insecure=True)


if __name__ == "__main__":
    {"server": server, "client": client}[sys.argv[2]](sys.argv[1], *sys.argv[3:])
