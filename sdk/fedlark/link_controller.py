"""`fedlark.LinkController`: a link model found in a run's folder, an edge's state or a file, ready to act."""

from pathlib import Path
from typing import Self

from fedlark import predictor, run_folder
from fedlark_core.config.link import LINK_METHOD
from fedlark_core.errors import FedlarkError
from fedlark_edge.link import controller
from fedlark_edge.serving import kept
from fedlark_edge.serving.links import kept_link_model

_SUFFIX = ".safetensors"


class LinkController(controller.LinkController):
    __doc__ = controller.LinkController.__doc__

    @classmethod
    def load(
        cls,
        source: str | Path,
        node: str | None = None,
        target: float | None = None,
        dataset: str | None = None,
    ) -> Self:
        """From the folder of a `link` run, an edge's state folder, or a .safetensors file.

        A node that the source does not know gets the fleet's model.
        """
        path = Path(source).expanduser()
        if not (path / run_folder.STORE).exists() and kept.state_files(path, None, None):
            return cls(kept_link_model(path, node, dataset).model, target)
        return cls(predictor.find_model(path, method=LINK_METHOD if path.is_dir() else None)[0], target)

    def export(self, path: str | Path, overwrite: bool = False) -> list[Path]:
        """Writes the fleet's model, as safetensors. `save` gives what this link has learned since."""
        path = Path(path).expanduser()
        if path.suffix.lower() == ".onnx":
            raise FedlarkError("a link controller keeps state, so it has no ONNX form: use .safetensors")
        path = path / "model" if path.is_dir() else path
        path = path if path.suffix.lower() == _SUFFIX else path.with_name(path.name + _SUFFIX)
        predictor.write_new({path: self.model.to_bytes()}, overwrite)
        return [path]
