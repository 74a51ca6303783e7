"""From what a client sends to a config that the services may run."""

import re

from pydantic import ValidationError

from fedlark_cloud.rest.models import Submission
from fedlark_core.config.build import build_config, explain, parse_assignments
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError

_DATASET_NAME = re.compile(r"[A-Za-z][\w-]{0,63}")
"""An agent only ever looks a name up among its datasets."""


def submitted_config(submission: Submission) -> RunConfig:
    try:
        layers = submission.settings, parse_assignments(submission.assignments)
        # Through JSON, as it will be stored: a config that could not be read back would block the queue.
        config = RunConfig.model_validate_json(build_config(submission.preset, *layers).model_dump_json())
    except ValidationError as error:
        raise FedlarkError(explain(error)) from None
    except RecursionError:
        raise FedlarkError("the settings are nested too deeply") from None
    except ValueError:
        raise FedlarkError("the settings hold text that is not valid Unicode") from None
    if config.data.source is not None and not _DATASET_NAME.fullmatch(config.data.source):
        raise FedlarkError(
            "data.source cannot be a path here, only the name of a dataset that the edges have. "
            "Your own data goes to the edges, with FEDLARK_DATA or `fedlark edge --data`"
        )
    return config
