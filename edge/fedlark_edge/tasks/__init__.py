"""The node side of each task. Importing a module registers its handlers."""

from fedlark_edge.tasks import (
    alone,
    describe,
    distil,
    dp_train,
    evaluate,
    held_out,
    personal,
    report_channel,
    survey,
    train,
    vehicles,
    vote,
)

__all__ = [
    "alone",
    "describe",
    "distil",
    "dp_train",
    "evaluate",
    "held_out",
    "personal",
    "report_channel",
    "survey",
    "train",
    "vehicles",
    "vote",
]
