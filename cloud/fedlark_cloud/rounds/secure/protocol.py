"""One secure sum: its four exchanges, begun again with fresh keys if too many nodes drop out."""

import secrets
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedlark_cloud.rounds.exchange import Exchange, Options
from fedlark_cloud.rounds.line import Address
from fedlark_cloud.rounds.replies import Replies, Usage
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.rounds.secure.costs import masking_flops
from fedlark_cloud.rounds.secure.ring import Ring, holder_count
from fedlark_core.config.privacy import DEFAULT_GROUP, MAX_GROUP
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.secure import steps
from fedlark_core.secure.fixed_point import Masked, Total
from fedlark_core.secure.groups import Group, Opened, pack_group, topic_of
from fedlark_core.secure.masks import KEY_BYTES, Words, add_masks, agreed_key
from fedlark_core.secure.shamir import SECRET_DIGITS
from fedlark_core.seeds import generator_for
from fedlark_core.tasks import Task
from fedlark_core.wire.codecs import Packed

R = TypeVar("R")
Send = Callable[[Sequence[str], Options], Replies[R]]
"""Asks these nodes for the task itself."""
_ATTEMPTS = 3
_CORRUPT = "a secure sum came out corrupt: some node sends bad vectors or shares"
_NO_USAGE = Usage(0, 0.0, 0, 0, None, False)
_EMPTIED = np.zeros(0, np.float32)


def least_group(run: Run, nodes: Collection[str]) -> int:
    """The largest of their operators' minimums that so many nodes can meet. The others will refuse."""
    wanted = {run.summaries[node].min_group for node in nodes}
    stated = sorted(filter(None, wanted)) or [DEFAULT_GROUP]
    met = [least for least in stated if least <= len(nodes)]
    return met[-1] if met else DEFAULT_GROUP if None in wanted else stated[0]


class SecureSum(Generic[R]):
    """After `open`, `replies` holds the nodes that are in the sum, less their vectors, and all usage."""

    def __init__(
        self, run: Run, address: Address, task: Task[R], nodes: Sequence[str], codec: Masked, options: Options
    ) -> None:
        name = steps.summed_name(task)
        if name is None:
            raise FedlarkError(f"the reply of the task {type(task).__name__!r} names no vector as `summed`")
        steps.refuse_unmasked(task, {name: codec})
        if len(nodes) > MAX_GROUP:
            raise RefusedError(
                f"a secure sum takes at most {MAX_GROUP:,} nodes, and was given {len(nodes):,}"
            )
        self._run, self._address, self._task, self._options, self._name = run, address, task, options, name
        self._codec = codec.model_copy(update={"nodes": max(len(nodes), 1)})
        self._place = dict(zip(nodes, run.places(nodes).tolist(), strict=True))
        self._key, self._usage = f"sums/{topic_of(task)}", dict[str, Usage]()
        self._opened = Opened.from_bytes(run.load(self._key))
        self.least = least_group(run, nodes)
        self.replies = Replies[R]()
        self.cause = ""
        """Why there is no sum."""
        self.total: Total | None = None
        self._lost = set[str]()

    @property
    def has_silent_nodes(self) -> bool:
        """Whether asking again may help."""
        return bool(self._lost or self.replies.having("missing"))

    def open(self, send: Send[R]) -> Total | None:
        """It may be called again if there was no sum."""
        run, total = self._run, None
        replies = self.replies = Replies[R]()
        for _ in range(_ATTEMPTS):
            group = self._admitted([p for node, p in self._place.items() if node not in replies.left_out])
            if not group or (total := self._attempt(group, send)):
                break
        if not total and self.cause == _CORRUPT:
            raise RefusedError(_CORRUPT)
        if total:
            self.total, run.patience.stalled_since_s = total, None
        spared = "it was kept out of a secure sum, which less an earlier one would have shown too few nodes"
        for node in self._place:
            if node not in replies and node not in replies.left_out:
                replies.leave_out(run, node, "skipped", spared if total else self.cause)
        replies.usage, replies.level = self._usage, steps.masked_level(self._task)
        return total

    def _admitted(self, present: Collection[int]) -> Group:
        """Of the nodes that are still there, those that may be summed."""
        group, missing = self._opened.admitted(present, self.least), len(self.replies.having("missing"))
        if len(present) < self.least:
            self.cause = f"a secure sum needs {self.least} nodes, and had {len(present)}"
        elif not group:
            self.cause = f"without the absent nodes, two sums would differ by fewer than {self.least} nodes"
        elif missing > 1 and len(self._place) - missing < self._run.config.faults.quorum * len(self._place):
            self.cause, group = f"{missing} of {len(self._place)} nodes do not answer", frozenset()
        return group

    def _attempt(self, group: Group, send: Send[R]) -> Total | None:
        run, session = self._run, secrets.randbits(31) | 2**31
        self.cause, self._lost = "too many nodes dropped out of a secure sum", set[str]()
        keys = self._offered_keys(group, session)
        if not (group := self._admitted(keys)):
            return None
        keys = {place: keys[place] for place in sorted(group)}
        count = holder_count(len(keys), self.least, run.config.aggregation.neighbours)
        # Nodes that fail together, as those of one agent do, must not stand together.
        circle = generator_for(run.config.seed, "ring", self._address.exchange).permutation(sorted(keys))
        ring = Ring(circle.tolist(), count, self.least)
        sealed = self._shared_secrets(ring, keys, session)
        if not (sealed and ring.can_unmask(sealed, sealed)):
            return None
        words, group, made = self._masked_sum(ring, sealed, session, send)
        if not (group and ring.can_unmask(sealed, group)):
            return None
        if group not in self._opened.groups:  # It is stored first, so that a restarted cloud knows of it.
            self._opened.groups.append(group)
            run.save({self._key: self._opened.to_bytes()})
        layout = {"value": ("<u2", (count, SECRET_DIGITS))}
        votes = self._ask(steps.Unmask(session=session, group=pack_group(group)), group, {"layout": layout})
        if (found := ring.secrets(sealed, self._by_place(votes))) is None:
            self._leave_out(votes)
            return None
        add_masks(words, ring.remedies(found, group, keys))
        if total := self._codec.decode(words, len(group)):
            self.replies.update({node: reply for node, reply in made.items() if self._place[node] in group})
            for node in sorted(self._lost - self.replies.keys()):
                self.replies.leave_out(run, node, "skipped", steps.LOST_KEYS)
        self.cause = _CORRUPT
        return total

    def _offered_keys(self, group: Group, session: int) -> dict[int, Packed]:
        trial = X25519PrivateKey.generate()

        def check(node: str, keys: Packed) -> None:
            for key in keys.reshape(2, KEY_BYTES):
                agreed_key(trial, key.tobytes())

        task = steps.OfferKeys(session=session, level=steps.masked_level(self._task))
        options: Options = {"layout": {"value": ("u1", (2 * KEY_BYTES,))}, "check": check}
        return self._by_place(self._leave_out(self._ask(task, group, options)))

    def _shared_secrets(self, ring: Ring, keys: dict[int, Packed], session: int) -> dict[int, Packed]:
        holders = {self._run.nodes[place]: own for place, own in ring.holders.items()}
        options: Options = {
            "each": {
                "places": {node: np.array(own, "<u4") for node, own in holders.items()},
                "keys": {node: np.array([keys[place] for place in own]) for node, own in holders.items()},
            },
            "layout": {"value": ("u1", (len(next(iter(holders.values()))), steps.SEALED_BYTES))},
        }
        task = steps.ShareSecrets(session=session, threshold=ring.threshold)
        return self._by_place(self._leave_out(self._ask(task, keys, options)))

    def _masked_sum(
        self, ring: Ring, sealed: dict[int, Packed], session: int, send: Send[R]
    ) -> tuple[Words, Group, Replies[R]]:
        """Vectors are added as they come. They are also kept only if some may have to be taken out again."""
        name, options, codec = self._name, self._options, self._codec.model_copy(update={"session": session})
        words, kept, own_check = np.zeros(codec.word_count, np.uint64), {}, options.get("check")

        def fold(node: str, reply: Any) -> None:
            vector = getattr(reply, name)
            setattr(reply, name, _EMPTIED)
            if own_check:
                own_check(node, reply)
            np.add(words, vector, out=words)
            if self._opened.groups:
                kept[self._place[node]] = vector

        nodes = self._names(sealed)
        delivered = {node: ring.delivered(sealed, self._place[node]) for node in nodes}
        masking: Options = {
            "each": {**options.get("each", {}), steps.SEALED: delivered},
            "up": {**options.get("up", {}), name: codec},
            "layout": {**options.get("layout", {}), name: ("<u8", words.shape)},
            "check": fold,
        }
        made = self._leave_out(send(nodes, {**options, **masking}))
        self._charge(made, masking_flops(len(delivered[nodes[0]]), len(words)), is_the_task=True)
        group = self._admitted(self._by_place(made))
        for place in kept.keys() - group:
            words -= kept[place]
        return words, group, made

    def _ask(self, task: Task[Any], places: Collection[int], options: Options) -> Replies[Any]:
        self._run.say("trading keys for a secure sum", len(places))
        replies = Exchange(self._run, self._address, task, self._names(places), options).ask()
        self._charge(replies)
        return replies

    def _leave_out(self, replies: Replies[Any]) -> Replies[Any]:
        """A node that has only lost its keys may join the next attempt."""
        for node, entry in replies.left_out.items():
            if entry == ("skipped", steps.LOST_KEYS):
                self._lost.add(node)
            else:
                self.replies.left_out[node] = entry
        return replies

    def _charge(self, replies: Replies[Any], more_flops: float = 0, is_the_task: bool = False) -> None:
        for node, usage in replies.usage.items():
            so_far = self._usage.get(node, _NO_USAGE)
            self._usage[node] = (usage if is_the_task else so_far)._replace(
                rows=so_far.rows + usage.rows,
                flops=so_far.flops + usage.flops + more_flops,
                size_bytes=so_far.size_bytes + usage.size_bytes,
                received_bytes=so_far.received_bytes + usage.received_bytes,
            )

    def _by_place(self, replies: Replies[Any]) -> dict[int, Any]:
        return {self._place[node]: reply for node, reply in replies.items()}

    def _names(self, places: Collection[int]) -> list[str]:
        return [self._run.nodes[place] for place in sorted(places)]
