"""The node side of each task. Importing a module registers its handlers."""

from fedlark_edge.tasks import alone, describe, evaluate, held_out, report_channel, train, vehicles

__all__ = ["alone", "describe", "evaluate", "held_out", "report_channel", "train", "vehicles"]
