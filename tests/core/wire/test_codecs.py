import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlark_core.errors import FedlarkError
from fedlark_core.wire.codecs import Quantizer

UPDATE = np.random.default_rng(0).normal(size=5000).astype(np.float32)
QUANTIZER = Quantizer(size=5000, parameter_count=5000, bits=2)
PACKED = QUANTIZER.pack(UPDATE).tobytes()


@given(st.integers(1, 3000), st.floats(0.1, 8), st.sampled_from([0, 1e-38, 1e-12, 1, 1e8]), st.integers(1, 5))
def test_any_update_fits_its_budget_and_loses_no_more_than_itself(size, bits, scale, tails):
    update = (scale * np.random.default_rng(size).normal(size=size) ** tails).astype(np.float32)
    quantizer = Quantizer(size=size, parameter_count=size, bits=bits)
    packed = quantizer.pack(update)
    assert len(packed) <= quantizer.most_bytes <= bits * size / 8 + 30
    assert (np.abs(quantizer.unpack(packed) - update) <= np.abs(update) * (1 + 1e-6)).all()


@pytest.mark.parametrize("bits", [3, 4, 6])
def test_the_error_is_within_a_bit_of_the_rate_distortion_bound(bits):
    quantizer = Quantizer(size=5000, parameter_count=5000, bits=bits)
    error = np.mean((quantizer.unpack(quantizer.pack(UPDATE)) - UPDATE) ** 2)
    assert 4.0**-bits < error < 4.0 ** -(bits - 1)


def test_buffers_travel_exactly():
    quantizer = Quantizer(size=5000, parameter_count=4990, bits=1)
    assert np.array_equal(quantizer.unpack(quantizer.pack(UPDATE))[4990:], UPDATE[4990:])


def test_an_update_that_is_not_finite_is_refused():
    with pytest.raises(FedlarkError, match="NaN"):
        QUANTIZER.pack(UPDATE * np.float32("nan"))


@pytest.mark.parametrize(
    ("blob", "cause"),
    [
        (b"", "0 bytes"),
        (PACKED + bytes(5000), "allowed"),
        (b"\2" + PACKED[1:], "format 2"),
        (PACKED[:-3], "does not hold"),
        (PACKED[:5] + b"junk", "corrupt"),
        (PACKED[:5] + zlib.compress(bytes(4999)), "does not hold"),
        (PACKED[:5] + zlib.compress(bytes(5000)) + b"more", "does not hold"),
    ],
    ids=range(7),
)
def test_damaged_bytes_are_refused(blob, cause):
    with pytest.raises(FedlarkError, match=cause):
        QUANTIZER.unpack(np.frombuffer(blob, np.uint8))


def test_a_stream_longer_than_the_model_is_not_inflated():
    packed = np.frombuffer(PACKED[:5] + zlib.compress(bytes(1_000_000), 9), np.uint8)
    tracemalloc.start()
    with pytest.raises(FedlarkError, match="does not hold"):
        QUANTIZER.unpack(packed)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 200_000
