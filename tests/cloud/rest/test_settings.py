import pytest

from fedlark_core.config.build import build_config, stated_settings
from fedlark_core.config.presets import PRESETS


@pytest.mark.parametrize("preset", PRESETS)
def test_the_listed_defaults_are_those_that_a_run_gets(finished, preset):
    listed = {one["key"]: one for one in finished[0].http.get(f"/v1/settings?preset={preset}").json()}
    real = stated_settings(build_config(preset).model_dump(mode="json"))
    assert {key: listed[key]["default"] for key in real} == real
    assert listed["devices.profile"]["choices"] == ["published", "embedded", "mixed"]
    assert "round-robin" in listed["scheduler"]["choices"] and listed["fedprox.mu"]["help"]
    assert listed["data.source"]["is_text"] and listed["data.source"]["is_optional"]


@pytest.mark.parametrize(
    ("assignments", "keys"),
    [
        (["privacy.epsilon=1", "model.hidden=64, 32", "devices.p_max_w={link01 = 0.1}"], []),
        (["seed=1", "privacy.epsilon=-1", "rounds=many"], ["rounds", "privacy.epsilon"]),
        (["seed=1", "local_steps=2", "local_epochs=3"], ["local_epochs"]),
        (["data.source=/etc", "epsilon=1"], ["epsilon", "data.source"]),
        (["scheduler=fastest"], ["scheduler"]),
        (["methods=fedavgg"], [None]),
    ],
)
def test_a_check_names_the_setting_of_each_fault_and_queues_nothing(finished, assignments, keys):
    cloud = finished[0]
    check = cloud.http.post("/v1/settings/check", json={"assignments": assignments}).json()
    assert [fault["key"] for fault in check["faults"]] == keys
    assert len(cloud.client.runs()) == 1


def test_a_check_names_settings_without_effect(finished):
    body = {"settings": {"methods": ["fedavg"]}, "assignments": ["fedprox.mu=0.5", "rounds=2"]}
    assert finished[0].http.post("/v1/settings/check", json=body).json()["unused"] == ["fedprox.mu"]
