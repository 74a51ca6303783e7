"""What it took a method to reach the run's target."""

from collections.abc import Sequence

from fedlark_cloud.rounds.curves import PREFIX
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.results import RoundRecord, ToTarget


def cost_to_target(records: Sequence[RoundRecord], config: RunConfig) -> ToTarget | None:
    """Up to the first round whose test metric is as good as the target; None if none is."""
    key, sign = PREFIX + config.targeted_metric, 1 if config.targeted_metric.endswith("accuracy") else -1
    names = {
        name.removeprefix(PREFIX) for record in records for name in record.metrics if name.startswith(PREFIX)
    }
    if names and config.targeted_metric not in names:
        raise FedlarkError(
            f"target_metric = {config.targeted_metric!r}: choose from {', '.join(sorted(names))}"
        )
    for count, record in enumerate(records, start=1):
        if key in record.metrics and sign * record.metrics[key] >= sign * (config.target or 0):
            so_far = records[:count]
            return ToTarget(
                rounds=count,
                time_s=sum(each.time_s for each in so_far),
                energy_j=sum(each.energy_j for each in so_far),
                bytes=sum(each.all_bytes for each in so_far),
            )
    return None
