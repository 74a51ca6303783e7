import pytest

from fedlark_core.config.build import build_config, parse_assignments
from fedlark_core.config.presets import PRESETS
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError


def built(*assignments):
    return build_config("frames", parse_assignments(assignments))


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_survive_being_stored(preset):
    config = build_config(preset)
    assert RunConfig.model_validate_json(config.model_dump_json()) == config


def test_an_override_changes_one_key_and_keeps_its_neighbours():
    config, default = built("planning.progress=3", "recipe.batch_rows=none"), built()
    assert config.planning == default.planning.model_copy(update={"progress": 3})
    assert config.recipe == default.recipe.model_copy(update={"batch_rows": None})


def test_a_bare_word_is_a_list_of_one():
    data = built("data.ignore=Timestamp", "data.features=snr").data
    assert (data.ignore, data.features) == (("timestamp",), ("snr",))


def test_none_is_text_where_the_key_cannot_be_unset():
    assert built("radio.fading=none").radio.fading == "none"


@pytest.mark.parametrize("text", ['["local", "dp-fed"]', "[local,dp-fed]", "local, dp-fed"])
def test_a_list_is_read_however_the_shell_left_it(text):
    assert built(f"methods={text}").methods == ("local", "dp-fed")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("round=3", "unknown setting 'round'; did you mean 'rounds'"),
        ("privacy.epsilom=3", "did you mean 'privacy.epsilon'"),
        ("rounds=0", "rounds = 0: input should be greater than or equal to 1"),
        ("rounds=true", "rounds = true"),
        ("rounds.x=1", "rounds"),
        ("participation=1.5", "participation = 1.5"),
        ("deadline_s=nan", "deadline_s = nan"),
        ("privacy=4", "privacy is a table"),
        ("methods=[]", "methods"),
        ("methods=local,local", "listed twice"),
        ("rounds", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(assignment, message):
    with pytest.raises(FedlarkError, match=message) as caught:
        built(assignment)
    assert "\n" not in str(caught.value)
