from fedlark_cloud.rounds.run import Observer
from fedlark_cloud.storage.round_records import from_stored, to_stored
from fedlark_core.results import RoundChannel
from support.engine import Rig


def test_a_round_is_stored_exactly_in_a_third_of_its_json(tmp_path):
    records, observer = [], Observer()
    observer.round_finished = lambda run_id, record: records.append(record)
    Rig(tmp_path, {"data.nodes": 200, "data.rows": 40, "rounds": 1}, observers=[observer]).run()
    [record] = records
    assert len(to_stored(record)) < len(record.model_dump_json()) / 3
    odd = RoundChannel(gain_bs={"ü\n": 1e-300, "a": 0}, gain_uav={"a": 1, "ü\n": 0}, position_m={})
    for each in (record, record.model_copy(update={"channel": odd})):
        assert from_stored(to_stored(each)).model_dump_json() == each.model_dump_json()
        assert from_stored(each.model_dump_json().encode()) == each
