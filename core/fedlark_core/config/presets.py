"""Named starting points, each as its differences from the defaults of RunConfig."""

from typing import Any

from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.config.radio import PlanningConfig

PRESETS: dict[str, dict[str, Any]] = {
    "frames": {},
    "paper": {
        "methods": ["local", "fedavg", "dp-fed", "kd-scr", "kd-smote", "tf-kd", "ensemble"],
        "rounds": 10,
        "local_epochs": 10,
        "participation": 1 / 11,
        "scaling": "standard",
        "model": ModelSpec().model_dump(),
        "recipe": Recipe().model_dump(),
        "alone": {"recipe": Recipe(patience=5).model_dump(), "max_epochs": 100, "max_steps": None},
        "teacher": {
            "learning_rate": 0.0001,
            "batch_rows": 1024,
            "max_epochs": 50,
            "max_steps": None,
            "anneal": False,
        },
        "privacy": {"clip": 1.2, "noise_multiplier": 1.0, "learning_rate": 0.001, "synthesis": "plain"},
    },
    "link": {"methods": ["link"]},
    "vehicles": {
        "scaling": "standard",
        "methods": ["bs-fixedi", "bs-dyni", "bs-uav-fixedi", "bs-uav-dyni", "lean"],
        "deadline_s": 40,
        "monitor": False,
        "test_every": 1,
        "devices": {"profile": "published"},
        "data": {"source": "mnist", "partition": "vehicles", "nodes": 10, "classes_per_node": 3},
        "model": {"name": "softmax", "zero_start": True},
        "recipe": {"learning_rate": 0.01, "momentum": 0, "batch_rows": None},
        "aggregation": {"weight_by_rows": True},
        "planning": PlanningConfig(solver="alternating").model_dump(),
    },
}
