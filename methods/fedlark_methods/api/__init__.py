"""All that a method may use. `fedlark` has the same names, for a user's own."""

from fedlark_cloud.rounds.buffered import Arrival, Buffer
from fedlark_cloud.rounds.clock import Clock
from fedlark_cloud.rounds.job import Job, Outcome, aggregate, check_fit, pooled_fits, quantizer
from fedlark_cloud.rounds.reducers import Mean, Reducer, TrimmedMean
from fedlark_cloud.rounds.replies import Replies
from fedlark_cloud.rounds.round import Round
from fedlark_cloud.rounds.view import Choice, View
from fedlark_cloud.rounds.workload import SCORE_BYTES, Workload, epoch_steps
from fedlark_core.arrays import Bools, Float32s, Floats, Ints
from fedlark_core.config.methods import ROUND_KEYS, method, scheduler
from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.config.privacy import Level, PrivacyConfig
from fedlark_core.config.radio import PlanningConfig
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError, RefusedError, SkipError
from fedlark_core.learning.encoding import Encoding, Ramp
from fedlark_core.learning.fitting import Wishes, fit_encoding
from fedlark_core.learning.flops import row_flops
from fedlark_core.learning.objectives import CrossEntropy, Fit, Objective, softmax
from fedlark_core.learning.trained_model import Blueprint, TrainedModel
from fedlark_core.learning.training.early_stopping import EarlyStopping
from fedlark_core.learning.training.inputs import Moments, Training
from fedlark_core.radio.planning import Plan
from fedlark_core.results import NodeSummary, Score
from fedlark_core.seeds import generator_for, seed_for
from fedlark_core.tasks import Task, task
from fedlark_core.tasks.basic import Fits, MeasureFit, Update
from fedlark_core.wire.codecs import Codec
from fedlark_core.wire.records import Record, State, size_bytes
from fedlark_edge.link import toolkit as links
from fedlark_edge.node import Examples, Node
from fedlark_edge.releases import PrivateUpdate, Releases
from fedlark_methods.api.columns import require_classes
from fedlark_methods.api.server import ControlVariates, ServerAdam
from fedlark_methods.api.surveying import Findings, check_budgets, findings, survey

__all__ = [  # noqa: RUF022  (by topic)
    "method", "ROUND_KEYS", "Job", "Outcome", "Round", "Clock", "Workload", "SCORE_BYTES", "Plan",
    "scheduler", "View", "Choice", "Buffer", "Arrival", "row_flops", "epoch_steps",
    "task", "Task", "Node", "Examples", "Replies", "Update", "MeasureFit", "Fits", "check_fit", "pooled_fits",
    "Section", "Record", "State", "size_bytes", "ModelSpec", "Recipe", "PlanningConfig",
    "survey", "findings", "Findings", "Encoding", "Ramp", "fit_encoding", "Blueprint",
    "Wishes", "require_classes", "RefusedError",
    "Objective", "CrossEntropy", "Fit", "softmax", "Training", "Moments", "EarlyStopping",
    "Reducer", "Mean", "TrimmedMean", "aggregate", "Codec", "quantizer", "ServerAdam", "ControlVariates",
    "Releases", "PrivateUpdate", "check_budgets", "seed_for", "generator_for", "FedlarkError", "SkipError",
    "PrivacyConfig", "Level", "TrainedModel", "Score", "NodeSummary",
    "Bools", "Float32s", "Floats", "Ints",
    "links",
]  # fmt: skip
