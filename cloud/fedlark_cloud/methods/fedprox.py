"""FedProx (Li et al., MLSys 2020): FedAvg with mu/2 |w - w_global|^2 added to each node's loss."""

from fedlark_cloud.job import Job, Outcome
from fedlark_cloud.methods.fedavg import fedavg
from fedlark_cloud.registry import method


@method("fedprox")
def fedprox(job: Job) -> Outcome:
    return fedavg(job, job.config.recipe.model_copy(update={"proximal": job.config.baselines.fedprox_mu}))
