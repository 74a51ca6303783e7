"""The predictors that an agent has at work, and what it can say of all the models in its state folder."""

import logging
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.errors import FedlarkError
from fedlark_core.forms import PLAIN
from fedlark_core.tensors import load_tensors
from fedlark_core.wire.serving import MAX_SHELVED, NodeModels
from fedlark_edge.serving import kept
from fedlark_edge.serving.fleet_models import offer_fleet_model
from fedlark_edge.serving.kept import ANY_NODE, Kept
from fedlark_edge.serving.learner import Learner, can_learn, memory_file
from fedlark_edge.serving.predictor import Predictor, Row
from fedlark_edge.serving.shelf import Shelf
from fedlark_edge.serving.watch import Watch
from fedlark_edge.state import NodeState

log = logging.getLogger(__name__)
_MOST_STATIONS = 256
_Versions = tuple[tuple[Path, int], ...]


@dataclass
class Station:
    """One model at work."""

    kept: Kept
    predictor: Predictor
    watch: Watch

    def answer(self, row: Row | list[Row]) -> Floats:
        predictor, started_s = self.predictor, time.perf_counter()
        if isinstance(row, list) or predictor.model.encoding.form != PLAIN:
            example = predictor.latest(row)
            [found], x = predictor.of_examples(example), predictor.model.encoding.features(example)
        else:
            x = predictor.inputs(row)
            found = predictor.of_inputs(x)[0]
        self.watch.predicted(x, time.perf_counter() - started_s)
        return np.asarray(found)

    def observe(self, row: Row | list[Row], outcome: Any) -> None:
        """Of the newest example."""
        predictor = self.predictor
        example = predictor.labelled(predictor.latest(row), outcome)
        [label], [answered] = example.labels, predictor.learn(example)
        figures = (
            {"mae": np.abs(answered - label).mean()}
            if predictor.targets
            else {"accuracy": answered.argmax() == label}
        )
        if predictor.predicts_errors:
            error = predictor.classes.index("1")
            figures |= {"error_rate": label == error, "predicted_error_rate": answered[error]}
        self.watch.observed(predictor.model.encoding.features(example), **figures)


class Desk:
    """It looks at a node's state again whenever that has changed, so a new model is served at once."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.is_connected = False
        """To the cloud."""
        self._lock = threading.RLock()
        self._stations = OrderedDict[tuple[Path, str | None], Station]()
        self._routes: dict[tuple[str | None, ...], tuple[_Versions, tuple[Path, str | None]]] = {}
        self._shelves: dict[Path, tuple[int, Shelf | None]] = {}

    def station(self, node: str | None, dataset: str | None, method: str | None = None) -> Station:
        files, asked = kept.state_files(self.state_dir, node, dataset), (node, dataset, method)
        versions = tuple((file, file.stat().st_mtime_ns) for file in files)
        with self._lock:
            known, key = self._routes.get(asked, ((), None))
            if key is None or known != versions or key not in self._stations:
                key = self._open(kept.kept_model(files, method))
                if len(self._routes) >= 4 * _MOST_STATIONS:
                    self._routes.clear()
                self._routes[asked] = versions, key
            self._stations.move_to_end(key)
            return self._stations[key]

    def own_station(self, node: str | None, dataset: str | None) -> Station:
        """A node that has been using the fleet's model gets a copy, so that its outcomes teach only it."""
        station = self.station(node, dataset)
        if node in (None, ANY_NODE) or not kept.is_for_any_node((found := station.kept).file):
            return station
        state = NodeState(self.state_dir, kept.read_shelf(found.file).dataset, str(node))
        offer_fleet_model(state, found.run, found.method, found.model)
        return self.station(node, dataset)

    def _open(self, found: Kept) -> tuple[Path, str | None]:
        key = found.file, None if found.is_served else found.method
        if station := self._stations.get(key):
            if station.kept.run == found.run and np.array_equal(
                station.kept.model.weights, found.model.weights
            ):
                return key
            _save(station)
        predictor = Predictor(found.model)
        if found.is_served and can_learn(found.model.encoding):
            predictor.learner = Learner(found.model, memory_file(found.file), found.start)
        self._stations[key] = Station(
            found, predictor, Watch(found.model.encoding, load_tensors(found.start))
        )
        self._stations.move_to_end(key)
        if len(self._stations) > _MOST_STATIONS:
            _save(self._stations.popitem(last=False)[1])
        return key

    def close(self) -> None:
        with self._lock:
            for station in self._stations.values():
                _save(station)

    def shelves(self) -> dict[Path, Shelf]:
        """Of all nodes. Do not change them."""
        fresh = {}
        for file in kept.state_files(self.state_dir, None, None):
            version, known = file.stat().st_mtime_ns, self._shelves.get(file)
            try:
                fresh[file] = known if known and known[0] == version else (version, kept.read_shelf(file))
            except FedlarkError as error:  # One damaged file must not hide the other nodes.
                log.error("%s", error)
                fresh[file] = version, None
        self._shelves = fresh
        return {file: shelf for file, (_, shelf) in fresh.items() if shelf}

    def watch(self, file: Path, shelf: Shelf) -> Watch | None:
        """Of the predictor that this node serves, if it has been asked anything."""
        station, served = self._stations.get((file, None)), shelf.served()
        return station.watch if station and served and station.kept.run == served.run else None

    def nodes(self) -> list[NodeModels]:
        """Those that have been offered a model."""
        return [self._described(file, shelf) for file, shelf in self.shelves().items() if shelf.entries]

    def _described(self, file: Path, shelf: Shelf) -> NodeModels:
        served, watch = shelf.all_served(), self.watch(file, shelf)
        first = shelf.served() or next(iter(served), None)
        return NodeModels(
            node=shelf.node,
            dataset=shelf.dataset,
            serving=first.run if first else None,
            pinned=bool(shelf.pins),
            models=tuple(
                entry.model_copy(update={"served": entry in served})
                for entry in shelf.entries[::-1][:MAX_SHELVED]
            ),
            live=watch.live() if watch else None,
        )


def _save(station: Station) -> None:
    try:
        station.predictor.save()
    except FedlarkError as error:  # A full disk must not stop the radio.
        log.warning("What a predictor has learned is not saved: %s", error)
