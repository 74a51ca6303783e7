"""Federate your own torch model.

Run it with `python examples/own_model.py`, or use it as a plugin:
`fedlark run --plugin examples/own_model.py --set model.name=residual`.
"""

from torch import Tensor, nn

import fedlark


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int = 32) -> None:
        super().__init__()
        self.stem = nn.Linear(inputs, width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())
        self.head = nn.Linear(width, outputs)

    def forward(self, rows: Tensor) -> Tensor:
        hidden = self.stem(rows)
        return self.head(hidden + self.block(hidden))


fedlark.register_model("residual", Residual)

if __name__ == "__main__":
    settings = {"model.name": "residual", "data.nodes": 6}
    print(fedlark.run(methods=["fedavg"], rounds=5, local_epochs=2, settings=settings))
