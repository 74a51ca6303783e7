"""From what a client sends to a config that the services may run."""

from pydantic import ValidationError

from fedlark_cloud.rest.models import Submission
from fedlark_core.config.build import build_config, explain
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.messages import OWN_DATASET, STUDY_DATASETS

DATASET_NAMES = (*STUDY_DATASETS.values(), "colosseum", OWN_DATASET)


def submitted_config(submission: Submission) -> RunConfig:
    try:
        # Through JSON, as it will be stored: a config that could not be read back would block the queue.
        config = RunConfig.model_validate_json(
            build_config(submission.preset, submission.settings).model_dump_json()
        )
    except ValidationError as error:
        raise FedlarkError(explain(error)) from None
    except ValueError:
        raise FedlarkError("the settings hold text that is not valid Unicode") from None
    if config.data.source not in (None, *DATASET_NAMES):
        raise FedlarkError(
            f"data.source cannot be a path here: choose from {', '.join(DATASET_NAMES)}. "
            "Your own data goes to the edges, with FEDLARK_DATA or `fedlark edge --data`"
        )
    return config
