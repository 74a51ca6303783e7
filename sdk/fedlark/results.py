"""A finished run, as Python sees it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pydantic import PrivateAttr

from fedlark.run_folder import ROUNDS, read_result
from fedlark_core.results import Result, RoundRecord

if TYPE_CHECKING:
    import pandas as pd

    from fedlark.predictor import Predictor

FIGURES = (
    *("edge_accuracy", "frame_accuracy", "balanced_accuracy", "log_loss", "test_accuracy", "train_loss"),
    *("epsilon", "epsilon_covers", "noisy_scores", "energy_j", "time_s", "rounds", "uplink_bytes"),
)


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

        rows = {name: {key: getattr(method, key) for key in FIGURES} for name, method in self.methods.items()}
        table = pd.DataFrame.from_dict(rows, orient="index").dropna(axis=1, how="all").rename_axis("method")
        return table if table["noisy_scores"].any() else table.drop(columns="noisy_scores")

    def __repr__(self) -> str:
        return f"Run {self.run_id}\n{self.table().to_string()}"

    __str__ = __repr__


def load(folder: str | Path) -> RunResult:
    """The finished run in this folder."""
    result = read_result(Path(folder).expanduser(), RunResult)
    result._folder = Path(folder).expanduser()
    return result
