import itertools

import numpy as np
import pytest

from fedlark_core.config.privacy import MAX_GROUP
from fedlark_core.errors import FedlarkError
from fedlark_core.secure.fixed_point import Masked
from fedlark_core.secure.groups import Opened, pack_group, unpack_group
from fedlark_core.secure.shamir import PRIME, join_secret, random_digits, split_secret


def at_zero(places, values):
    """Lagrange's formula in Python's own integers."""
    total = 0
    for x, value in zip(places, values, strict=True):
        for other in set(places) - {x}:
            value *= other * pow(other - x, -1, PRIME)
        total += value
    return total % PRIME


@pytest.mark.parametrize(("holders", "threshold"), [(2, 2), (5, 3), (81, 41), (MAX_GROUP, 7)])
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(holders, threshold):
    secret = random_digits(8)
    shares = split_secret(secret, holders, threshold)
    some = np.random.default_rng(0).permutation(holders)[:threshold]
    assert (join_secret(some, shares[some]) == secret).all()
    assert at_zero((some + 1).tolist(), shares[some, 0].tolist()) == secret[0]
    assert (join_secret(some[1:], shares[some[1:]]) != secret).any()


@pytest.mark.parametrize("nodes", [1, 3, 100, MAX_GROUP])
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_vectors_of_the_largest_group_do_not_overflow(nodes, place, sign):
    codec, values = Masked(size=4, bounded=3, bound=10, nodes=nodes), np.zeros(4)
    values[place], values[3] = sign * 1e30, sign * 2.0**30
    total = codec.decode(codec.encode(values, rows=1) * np.uint64(nodes), nodes)
    values[place] = sign * 10
    assert total.values == pytest.approx(nodes * values)
    assert total.shortened == nodes


def test_a_sum_is_weighted_by_rows_and_whole_counts_stay_exact():
    vectors, rows = np.random.default_rng(0).normal(size=(3, 9)), [10, 20, 40]
    vectors[:, 7:] = [[0, 1], [0, 250_000_000], [0, 3]]
    codec = Masked(size=9, bounded=7, bound=10, nodes=3, most_rows=40)
    total = codec.decode(sum(map(codec.encode, vectors, rows)), 3)
    assert total.values[:7] == pytest.approx((rows @ vectors)[:7], abs=1e-5)
    assert (total.values[7:].tolist(), total.shortened) == ([0, 5_000_000_130], 0)


def test_what_no_sum_can_take_is_refused_and_stray_masks_are_noticed():
    codec = Masked(size=2, bounded=1, nodes=3)
    for values, cause in [([np.nan, 0], "NaN"), ([0, 1e10], "beyond"), ([0], "shape")]:
        with pytest.raises(FedlarkError, match=cause):
            codec.encode(np.array(values), 1)
    assert codec.decode(np.random.default_rng(0).bit_generator.random_raw(codec.word_count), 3) is None


@pytest.mark.parametrize(
    ("earlier", "present", "admitted"),
    [
        ([], range(2), []),
        ([], range(3), range(3)),
        ([range(9)], range(9), range(9)),
        ([range(9)], range(8), range(6)),
        ([range(9)], range(5), range(5)),
        ([range(5)], range(4), []),
        ([range(6)], range(8), range(6)),
        ([range(6)], range(9), range(9)),
        ([range(9), range(6)], range(8), range(6)),
    ],
)
def test_a_group_differs_from_earlier_ones_by_none_or_by_enough(earlier, present, admitted):
    assert Opened(groups=earlier).admitted(present, 3) == set(admitted)


@pytest.mark.parametrize("seed", range(10))
def test_no_mix_of_admitted_sums_holds_fewer_nodes_than_the_least(seed):
    chance, opened, nodes = np.random.default_rng(seed), Opened(), 14
    for _ in range(8):
        if group := opened.admitted(np.flatnonzero(chance.random(nodes) < 0.8).tolist(), 3):
            opened.groups.append(group)
    sums = np.array([[node in group for node in range(nodes)] for group in opened.groups], float)
    for pair in itertools.combinations(range(nodes), 2):
        assert np.linalg.matrix_rank(np.delete(sums, pair, axis=1)) == np.linalg.matrix_rank(sums)


def test_groups_travel_and_are_stored_with_a_version():
    group = frozenset({0, 7, 8, 99_999})
    assert unpack_group(pack_group(group).tobytes()) == group
    assert Opened.from_bytes(Opened(groups=[group]).to_bytes()).groups == [group]
    with pytest.raises(FedlarkError, match="newer"):
        Opened.from_bytes(b'{"format": 2}')
