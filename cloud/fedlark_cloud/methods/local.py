"""The baseline that federation must beat: each node trains a fresh model on its own rows."""

from fedlark_cloud import workload
from fedlark_cloud.asking import Question
from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.registry import method
from fedlark_core.results import Score
from fedlark_core.tasks.basic import TrainAlone


@method("local")
def local(job: Job) -> Outcome:
    return job.scored_round(Question(TrainAlone(method=job.method), Score), workload.alone(job.account))
