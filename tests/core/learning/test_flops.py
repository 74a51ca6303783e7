import pytest
from torch import nn

import fedlark
from fedlark_core.config.model import ModelSpec
from fedlark_core.learning.encoding import bounded_encoding
from fedlark_core.learning.flops import row_flops
from fedlark_core.learning.models.mlp import Mlp
from fedlark_core.learning.trained_model import Blueprint


def flops_of(name, inputs, **spec):
    encoding = bounded_encoding([f"x{index}" for index in range(inputs)], (0, 1), "0123456789")
    return row_flops(Blueprint(spec=ModelSpec(name=name, **spec), encoding=encoding))


def test_the_slides_model_takes_about_their_15000_cycles():
    assert flops_of("softmax", 784).training / 2 == 15_680


def test_the_dense_formula_agrees_with_torchs_counter():
    fedlark.register_model("counted-dense", lambda inputs, classes: Mlp((inputs, 7, 9, classes)).module())
    assert flops_of("counted-dense", 12) == flops_of("student", 12, hidden=(7, 9))


def test_convolutions_count_every_position():
    expected = 2 * (14 * 14 * 8 * 25 + 7 * 7 * 16 * 8 * 25 + 16 * 49 * 32 + 32 * 10)
    assert flops_of("cnn", 784).forward == expected


@pytest.mark.parametrize(("kind", "gates"), [(nn.GRU, 3), (nn.LSTM, 4)])
def test_recurrent_layers_count_every_step(kind, gates):
    class Recurrent(nn.Module):
        def __init__(self, inputs, classes):
            super().__init__()
            self.cells = kind(2, classes, batch_first=True)

        def forward(self, x):
            return self.cells(x.reshape(len(x), -1, 2))[0][:, -1]

    fedlark.register_model(f"counted-{gates}", Recurrent)
    counted = flops_of(f"counted-{gates}", 12)
    assert counted.forward == 6 * 2 * gates * 10 * (2 + 10) and 2 < counted.training / counted.forward < 3
