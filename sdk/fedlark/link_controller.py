"""`fedlark.LinkController`: a link model found in a run's folder, an edge's state or a file, ready to act."""

from pathlib import Path
from typing import Self

from fedlark import predictor, run_folder
from fedlark_core.config.link import LINK_METHOD
from fedlark_edge.link import controller
from fedlark_edge.serving import kept
from fedlark_edge.serving.links import kept_link_model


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
