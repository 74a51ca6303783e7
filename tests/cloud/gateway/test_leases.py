from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from fedlark_cloud.gateway.leases import Leases, first_fence
from fedlark_cloud.storage.store import SqliteStore

AGENTS = st.sets(st.integers(0, 5), min_size=1)


def fewest_moves(loads, agents, count):
    """By trying every choice of the agents that get one node more."""
    share, larger = divmod(count, len(agents))
    return min(
        count - sum(min(loads.get(agent, 0), share + (agent in lucky)) for agent in agents)
        for lucky in combinations(agents, larger)
    )


@given(st.integers(1, 40), st.lists(AGENTS, min_size=1, max_size=6))
def test_replicas_are_balanced_with_the_fewest_moves_and_a_moved_node_gets_a_higher_fence(count, fleets):
    nodes, leases, loads, highest = frozenset(map(str, range(count))), Leases(0), {}, 0
    for agents in fleets:
        before = dict(leases.by_node)
        held = leases.update(dict.fromkeys(agents, nodes), rebalance=True)
        assert sorted(node for hand in held.values() for node in hand) == sorted(nodes)
        assert max(map(len, held.values())) - min(map(len, held.values())) <= 1
        moved = [node for node in nodes if leases.by_node[node] != before.get(node)]
        assert len(moved) == fewest_moves(loads, agents, count)
        assert all(leases.by_node[node].fence > highest for node in moved)
        loads = {agent: len(hand) for agent, hand in held.items()}
        highest = max(lease.fence for lease in leases.by_node.values())


@given(
    st.lists(st.dictionaries(st.integers(0, 5), st.frozensets(st.sampled_from("abcdefg"))), max_size=6),
)
def test_during_an_order_only_nodes_without_a_holder_move(fleets):
    leases = Leases(0)
    for offers in fleets:
        before = dict(leases.by_node)
        leases.update(offers, rebalance=False)
        assert set(leases.by_node) == set().union(*offers.values())
        assert all(node in offers[lease.holder] for node, lease in leases.by_node.items())
        for node, lease in before.items():
            if node in offers.get(lease.holder, ()):
                assert leases.by_node[node] == lease


def test_fences_grow_when_the_clock_goes_back_and_when_the_store_is_lost(tmp_path, monkeypatch):
    def start(store_name, clock_s):
        monkeypatch.setattr("time.time", lambda: clock_s)
        return first_fence(SqliteStore(tmp_path / store_name))

    assert start("a", 2e9) + 10**8 < start("a", 5) < start("b", 2e9 + 10) < 2**63
