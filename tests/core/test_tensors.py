from contextlib import suppress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedlark_core.errors import FedlarkError
from fedlark_core.tensors import load_tensors, save_tensors

tensors = st.dictionaries(
    st.text("abcé/. ", min_size=1, max_size=8),
    arrays.arrays(
        st.sampled_from([np.float32, np.float64, np.int64, np.uint8, np.bool_]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=4),
    ),
    max_size=4,
)


@given(tensors)
def test_tensors_survive_the_round_trip_in_any_memory_order(sent):
    received = load_tensors(save_tensors({name: value.T for name, value in sent.items()}))
    assert received.keys() == sent.keys()
    for name, value in sent.items():
        np.testing.assert_array_equal(received[name], value.T, strict=True)


@given(tensors.filter(bool), st.integers(0, 400), st.binary(max_size=6), st.integers(0, 6))
def test_damaged_bytes_give_tensors_or_a_clear_error(sent, place, inserted, removed):
    blob = save_tensors(sent)
    place %= len(blob)
    with suppress(FedlarkError):
        received = load_tensors(blob[:place] + inserted + blob[place + removed :])
        assert all(isinstance(value, np.ndarray) for value in received.values())
