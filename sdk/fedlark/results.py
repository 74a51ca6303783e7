"""A finished run, as Python sees it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from fedlark.run_folder import ROUNDS, read_result
from fedlark_core.results import MethodResult, Result, RoundRecord

if TYPE_CHECKING:
    import pandas as pd

    from fedlark.predictor import Predictor

FIGURES = (
    *("edge_accuracy", "frame_accuracy", "balanced_accuracy", "log_loss", "test_accuracy", "train_loss"),
    *("epsilon", "epsilon_covers", "noisy_scores"),
    *("energy_j", "time_s", "rounds", "uplink_bytes", "downlink_bytes"),
)
_TO_TARGET = {
    "rounds": "rounds_to_target",
    "time_s": "time_to_target_s",
    "energy_j": "energy_to_target_j",
    "bytes": "bytes_to_target",
}


class RunResult(Result):
    """A result, with the folder that holds its rounds and models."""

    _folder: Path = PrivateAttr()
    _scratch: TemporaryDirectory[str] | None = PrivateAttr(None)

    @property
    def folder(self) -> Path:
        """With no `out`, it is temporary and lasts as long as this object."""
        return self._folder

    def round_records(self) -> list[RoundRecord]:
        with (self.folder / ROUNDS).open("rb") as lines:
            return [RoundRecord.model_validate_json(line) for line in lines]

    def predictor(self, node: str | None = None, method: str | None = None) -> "Predictor":
        """A node's model, or the global one, as `Predictor.load` chooses it."""
        from fedlark.predictor import Predictor

        return Predictor.load(self.folder, node, method)

    def table(self) -> "pd.DataFrame":
        """A row for each method, with the figures that any of them has."""
        import pandas as pd

        rows = {name: self._figures(method) for name, method in self.methods.items()}
        if missed := {name for name, row in rows.items() if row.get("reached_target") == 0}:
            key = f"test_{self.config.targeted_metric}"
            for name in missed - {own.method for own in self.round_records() if key in own.metrics}:
                del rows[name]["reached_target"]  # With no curve, it was never held against the target.
        table = pd.DataFrame.from_dict(rows, orient="index").dropna(axis=1, how="all").rename_axis("method")
        return table if table["noisy_scores"].any() else table.drop(columns="noisy_scores")

    def _figures(self, method: MethodResult) -> dict[str, Any]:
        others = {name: mean for name, mean in method.metrics.items() if name not in ("accuracy", *FIGURES)}
        figures = others | {key: getattr(method, key) for key in FIGURES}
        figures |= {f"{part}_j": spent for part, spent in (method.energy_parts_j or {}).items()}
        if self.config.target is not None:
            reached = dict(method.to_target or {})
            figures |= {"reached_target": float(bool(reached))} | {
                name: reached.get(key) for key, name in _TO_TARGET.items()
            }
        return figures

    def __repr__(self) -> str:
        return f"Run {self.run_id}\n{self.table().to_string()}"

    __str__ = __repr__


def load(folder: str | Path) -> RunResult:
    """The finished run in this folder."""
    result = read_result(Path(folder).expanduser(), RunResult)
    result._folder = Path(folder).expanduser()
    return result
