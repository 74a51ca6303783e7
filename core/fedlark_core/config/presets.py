"""Named starting points, each as its differences from the defaults of RunConfig."""

from typing import Any

from fedlark_core.config.radio import PlanningConfig

PRESETS: dict[str, dict[str, Any]] = {
    "frames": {},
    "vehicles": {
        "study": "vehicles",
        "methods": ["bs-fixedi", "bs-dyni", "bs-uav-fixedi", "bs-uav-dyni", "lean"],
        "deadline_s": 40,
        "monitor": False,
        "data": {"nodes": 10, "classes_per_node": 3},
        "model": {"name": "softmax"},
        "recipe": {"learning_rate": 0.01, "momentum": 0, "batch_rows": None},
        "aggregation": {"weight_by_rows": True},
        "planning": PlanningConfig(solver="alternating").model_dump(),
    },
}
