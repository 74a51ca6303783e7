"""The agent's answers to the cloud about served models. They come from a thread of their own."""

import logging
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fedlark_core.config.privacy import Level, allows
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.wire.messages import OWN_DATASET
from fedlark_core.wire.serving import Answer, Changes, Command, FleetModel, NodeModels, Request
from fedlark_edge.memory import forget_runs
from fedlark_edge.serving import kept
from fedlark_edge.serving.desk import Desk
from fedlark_edge.serving.fleet_models import lacks, offer_fleet_model
from fedlark_edge.serving.shelf import Shelf, editing
from fedlark_edge.state import NodeState, folder_name
from fedlark_edge.uplink import Stream

log = logging.getLogger(__name__)


def obey(shelves: Mapping[Path, Shelf], command: Command) -> Changes:
    """On those of the command's nodes that are here."""
    folders = None if command.nodes == "all" else {folder_name(node): node for node in command.nodes}
    changed, refused = [], {}
    for file, known in shelves.items():
        is_in_dataset = command.dataset is None or file.parents[1].name == folder_name(command.dataset)
        if known.entries and is_in_dataset and (folders is None or file.parent.name in folders):
            node = folders[file.parent.name] if folders else known.node
            try:
                with editing(kept.state_at(file)) as (shelf, _):
                    shelf.obey(command)
                changed.append(node)
            except FedlarkError as error:
                refused[node] = str(error)[:1000]
    return Changes(
        changed=tuple(dict.fromkeys(changed)),
        refused={n: why for n, why in refused.items() if n not in changed},
    )


class Keeper:
    """At level `private` it tells nothing that owes to rows, which includes the model that a node serves."""

    def __init__(self, desk: Desk, own_datasets: Collection[str], share: Level) -> None:
        self._desk, self._own_datasets = desk, own_datasets
        self._is_private, self._shares_live = share == "private", allows(share, "updates")
        self._thread = ThreadPoolExecutor(1, "keeper")
        self._deleted: set[str] = set()
        self._swept: dict[Path, Shelf] = {}
        self._fetched: set[FleetModel] = set()

    def take(self, stream: Stream, message: pb.Serving) -> None:
        self._thread.submit(self._reply, stream, message)

    def _reply(self, stream: Stream, message: pb.Serving) -> None:
        try:
            answer = self.answer(Request.model_validate_json(message.json), message.model, stream.allowed)
        except Exception as error:
            log.error("served models: %s", error, exc_info=not isinstance(error, FedlarkError))
            answer = Answer()
        stream.send(pb.AgentMessage(serving=pb.Serving(id=message.id, json=answer.model_dump_json())))

    def answer(self, request: Request, model: bytes = b"", allowed: Collection[str] = ()) -> Answer:
        """`allowed` are the nodes that the agent's credential names, if it names any."""
        self._delete(request.deleted, allowed)
        if (attached := request.attached) and attached.run not in self._deleted:
            self._fetched.add(attached)
            trained = TrainedModel.from_bytes(model)
            for state in self._lacking(attached, allowed):
                offer_fleet_model(state, attached.run, attached.method, trained)
        changes = obey(self._shelves(allowed), request.command) if request.command else Changes()
        nodes = self._desk.nodes() if request.report else []
        nodes = [node for node in nodes if not allowed or node.node in allowed]
        if not self._shares_live:
            nodes = [node.model_copy(update={"live": None}) for node in nodes]
        if self._is_private:
            for node, why in changes.refused.items():
                log.warning("node %r is unchanged: %s", node, why)
            asked = tuple(sorted({*changes.changed, *changes.refused}))
            changes = Changes(changed=asked, unconfirmed=asked)
            nodes = [NodeModels(node=node.node, dataset=node.dataset, withheld=True) for node in nodes]
        return Answer(wanted=self._wanted(request.fleet_models, allowed), changes=changes, nodes=tuple(nodes))

    def _shelves(self, allowed: Collection[str]) -> dict[Path, Shelf]:
        folders = set(map(folder_name, allowed))
        return {
            file: own
            for file, own in self._desk.shelves().items()
            if not folders or file.parent.name in folders
        }

    def _delete(self, runs: Iterable[str] | None, allowed: Collection[str]) -> None:
        """A state that has changed is looked at again, since an order under way may have written to it."""
        if runs is not None and set(runs) != self._deleted:
            self._deleted, self._swept, self._fetched = set(runs), {}, set()
        for file, known in self._shelves(allowed).items() if self._deleted else ():
            if self._swept.get(file) is not known and (
                gone := self._deleted.intersection(kept.methods_by_run(file))
            ):
                with editing(kept.state_at(file)) as (shelf, blobs):
                    shelf.forget(blobs, gone)
                    forget_runs(blobs, gone)
            self._swept[file] = known

    def _wanted(self, offered: tuple[FleetModel, ...], allowed: Collection[str]) -> tuple[FleetModel, ...]:
        """An agent with no data takes the models of the fleet's own data, or else of the newest dataset."""
        names = [each.dataset for each in offered]
        datasets = self._own_datasets or ([OWN_DATASET] if OWN_DATASET in names else names[:1])
        return tuple(
            each
            for each in offered
            if each.dataset in datasets
            and (each not in self._fetched if self._is_private else self._lacking(each, allowed))
        )

    def _lacking(self, model: FleetModel, allowed: Collection[str]) -> list[NodeState]:
        shelves, dataset = self._shelves(allowed), folder_name(model.dataset)
        states = {
            file: kept.state_at(file)
            for file, own in shelves.items()
            if own.entries and file.parents[1].name == dataset
        }
        named = [NodeState(self._desk.state_dir, model.dataset, node) for node in allowed or [kept.ANY_NODE]]
        states |= {state.path: state for state in named}
        return [state for file, state in states.items() if lacks(shelves.get(file), model.run, model.method)]
