import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.strategies import booleans, one_of
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from support.results import made_up_round, random_result
from support.web import TOKEN, running_cloud

EXAMPLE_RUN = "20270102-101500-3fa9c1"
CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.mark.parametrize("examples", [6, pytest.param(200, marks=pytest.mark.long)])
def test_schemathesis_finds_no_crash_and_no_undocumented_answer(tmp_path, examples):
    with running_cloud(tmp_path) as cloud:
        cloud.fleet.is_connected = False  # Generated runs wait, since some would train for days.
        cloud.store_run(random_result(["a", "b"], run_id=EXAMPLE_RUN), [made_up_round(["a", "b"])])
        schema = schemathesis.openapi.from_dict(cloud.http.get("/openapi.json").json())
        operations = [found.ok() for found in schema.exclude(path="/v1/events").get_all_operations()]
        assert len(operations) >= 19
        statuses = set()
        for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
            strategies = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
            has_input = any((operation.query, operation.path_parameters, operation.body))

            @settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
            @given(one_of(strategies if has_input else strategies[:1]), booleans())
            def check(case, names_a_real_run):
                if names_a_real_run and "run_id" in (case.path_parameters or {}):
                    case.path_parameters["run_id"] = EXAMPLE_RUN
                answer = case.call_and_validate(
                    cloud.url, headers={"Authorization": f"Bearer {TOKEN}"}, checks=CHECKS, timeout=120
                )
                statuses.add(answer.status_code)

            check()
        assert {200, 201, 404, 422} <= statuses
