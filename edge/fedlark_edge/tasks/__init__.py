"""The node side of each task. Importing a module registers its handlers."""

from fedlark_edge.tasks import alone, describe, evaluate, report_channel, train

__all__ = ["alone", "describe", "evaluate", "report_channel", "train"]
