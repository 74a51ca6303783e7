import numpy as np
import pytest
from scipy import stats

from fedlark_core.secure_random import SecureStream, normals32


def test_a_key_repeats_its_stream_and_no_key_never_does():
    assert np.array_equal(SecureStream(b"a").uniform(9), SecureStream(b"a").uniform(9))
    assert not np.array_equal(SecureStream(b"a").uniform(9), SecureStream(b"b").uniform(9))
    assert not np.array_equal(SecureStream().uniform(9), SecureStream().uniform(9))


def test_a_stream_moves_on():
    stream = SecureStream(b"a")
    assert not np.array_equal(normals32([stream], 8), normals32([stream], 8))


@pytest.mark.parametrize("shape", [0, 1, 7, (), (3, 5), (0, 4)])
def test_shapes_follow_numpy(shape):
    assert SecureStream().uniform(shape).shape == SecureStream().normal(shape).shape == np.empty(shape).shape


def test_a_streams_noise_does_not_depend_on_the_streams_beside_it():
    first, second = normals32([SecureStream(b"a"), SecureStream(b"b")], 1001)
    assert np.array_equal(second, normals32([SecureStream(b"b")], 1001)[0])
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (SecureStream.uniform, "uniform"),
        (SecureStream.normal, "norm"),
        (lambda stream, count: normals32([stream], count)[0], "norm"),
    ],
)
def test_draws_follow_their_law(draw, law):
    sample = draw(SecureStream(b"law"), 200_000)
    assert stats.kstest(sample, law).pvalue > 0.001
    first, second = sample.reshape(2, -1)  # Box-Muller's pairs lie half the draw apart
    assert abs(np.corrcoef(first**2, second**2)[0, 1]) < 0.015


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.99])
def test_poisson_sampling_keeps_each_row_independently(rate):
    stream, rows, trials = SecureStream(b"poisson"), 20, 5000
    kept = np.zeros((trials, rows), bool)
    for trial in kept:
        trial[stream.poisson_sample(rows, rate)] = True
    assert min(stats.binomtest(int(count), trials, rate).pvalue for count in kept.sum(0)) > 1e-4
    assert kept.sum(1).var() == pytest.approx(rows * rate * (1 - rate), rel=0.15)


def test_poisson_sampling_at_the_edges():
    assert SecureStream().poisson_sample(3, 1.0).tolist() == [0, 1, 2]
    assert SecureStream().poisson_sample(0, 0.5).size == 0
