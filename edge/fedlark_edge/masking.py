"""A node's side of a secure sum. Its secrets stay in memory, so a node whose agent restarts drops out."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from fedlark_core.config.privacy import MAX_GROUP, Level, allows
from fedlark_core.errors import FedlarkError, RefusedError, SkipError
from fedlark_core.secure import steps
from fedlark_core.secure.fixed_point import Masked
from fedlark_core.secure.groups import Group, Opened, topic_of, unpack_group
from fedlark_core.secure.masks import KEY_BYTES, add_masks, agreed_key, masking_key, own_mask_key
from fedlark_core.secure.shamir import NO_SHARE, SECRET_DIGITS, Digits, random_digits, split_secret
from fedlark_core.tasks import Task, handles
from fedlark_core.tensors import load_tensors
from fedlark_core.wire.codecs import Packed, Packing
from fedlark_edge.node import Node

_group = lru_cache(maxsize=1)(unpack_group)


@dataclass
class _Holder:
    place: int
    masking_public: bytes
    sealing_key: bytes


@dataclass
class Session:
    """One node in one sum."""

    id: int
    sealing: X25519PrivateKey = field(default_factory=X25519PrivateKey.generate)
    secrets: Digits = field(default_factory=lambda: random_digits(2, SECRET_DIGITS))
    """The seed of its own mask, and that of its masking key."""
    place: int = -1
    threshold: int = 0
    holders: list[_Holder] = field(default_factory=list)
    shares: Digits = field(default_factory=lambda: np.zeros((0, 2, SECRET_DIGITS), "<u2"))
    """Its share of each holder's two secrets."""
    sealed: Packed | None = None
    topic: str = ""
    asked: dict[str, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.masking = masking_key(self.secrets[1])
        self.public = b"".join(key.public_key().public_bytes_raw() for key in (self.sealing, self.masking))

    def commit(self, step: str, *question: NDArray[Any]) -> None:
        """An order may come again. Two different answers under the same secrets would betray them."""
        digest = hashlib.sha256(b"".join(part.tobytes() for part in question)).digest()
        if self.asked.setdefault(step, digest) != digest:
            raise RefusedError(f"it has already {step} otherwise in this secure sum")


def check_level(task: Task[Any], packing: Packing, granted: Level) -> None:
    """At level `sums`, what is meant to be summed leaves only masked, even if it is private by itself."""
    is_masked = steps.is_masked(task, packing.up)
    level = steps.masked_level(task) if is_masked else task.sharing_level()
    if granted == "sums" and steps.summed_name(task) and not is_masked:
        raise RefusedError("this needs a single node's update or counts, and the edge allows only 'sums'")
    if not allows(granted, level):
        raise RefusedError(f"this needs sharing level {level!r}, and the edge allows {granted!r}")


@handles(steps.OfferKeys)
def offer_keys(node: Node, task: steps.OfferKeys) -> Packed:
    session = node.hold(node.store).secure_session = Session(task.session)
    return np.frombuffer(session.public, np.uint8)


@handles(steps.ShareSecrets)
def share_secrets(node: Node, task: steps.ShareSecrets) -> Packed:
    """The threshold is what enforces the operator's minimum: fewer nodes cannot lift this one's mask."""
    session, places, keys, threshold = _session(node, task.session), task.places, task.keys, task.threshold
    if places is None or keys is None or places.ndim != 1 or keys.shape != (len(places), 2 * KEY_BYTES):
        raise FedlarkError("the neighbours' keys are malformed")
    public, count = [row.tobytes() for row in keys], len(places)
    if public.count(session.public) != 1 or not len(set(places.tolist())) == count <= MAX_GROUP:
        raise RefusedError("the neighbours must be distinct, and the node must be among them")
    if not max(count // 2 + 1, _least(node)) <= threshold <= count:
        raise RefusedError(
            f"a threshold of {threshold} in {count} is no majority of at least {_least(node)} nodes"
        )
    session.commit("shared its secrets", places, keys, np.array(threshold))
    if session.sealed is None:
        own = public.index(session.public)
        session.holders = [
            _Holder(place, key[KEY_BYTES:], agreed_key(session.sealing, key[:KEY_BYTES]))
            for place, key in zip(places.tolist(), public, strict=True)
        ]
        session.place, session.threshold = session.holders[own].place, threshold
        shares = split_secret(session.secrets.ravel(), count, threshold)
        session.shares = np.full((count, 2, SECRET_DIGITS), NO_SHARE, "<u2")
        session.shares[own] = shares[own].reshape(2, -1)
        sealed = b"".join(
            AESGCM(holder.sealing_key).encrypt(_nonce(session.place, holder.place), share.tobytes(), None)
            for holder, share in zip(session.holders, shares, strict=True)
        )
        session.sealed = np.frombuffer(sealed, np.uint8).reshape(count, -1)
    return session.sealed


def masked(node: Node, task: Task[Any], codec: Masked, values: NDArray[Any]) -> Packed:
    session = _session(node, codec.session)
    sealed = load_tensors(node.order.own_payloads.get(node.id, b"")).get(steps.SEALED)
    if session.sealed is None or sealed is None or sealed.shape != session.sealed.shape:
        raise RefusedError("it masks nothing before it has traded shares with its neighbours")
    senders = [i for i in np.flatnonzero(sealed.any(axis=1)) if session.holders[i].place != session.place]
    if len(senders) + 1 < session.threshold:
        raise RefusedError(f"only {len(senders)} of its neighbours are left to mask with")
    words = codec.encode(values, node.rows.sizes[0])
    session.commit("masked", words, sealed)
    session.topic, masks = topic_of(task), [(own_mask_key(session.secrets[0]), True)]
    for index in senders:
        holder = session.holders[index]
        masks.append((agreed_key(session.masking, holder.masking_public), session.place < holder.place))
        with suppress(InvalidTag):  # One faulty neighbour must not stop the sum: others hold its shares too.
            nonce = _nonce(holder.place, session.place)
            share = AESGCM(holder.sealing_key).decrypt(nonce, sealed[index].tobytes(), None)
            session.shares[index] = np.frombuffer(share, "<u2").reshape(2, -1)
    add_masks(words, masks)
    return words.astype("<u8", copy=False).view(np.uint8)


@handles(steps.Unmask)
def unmask(node: Node, task: steps.Unmask) -> Digits:
    """Of each holder it gives one share, never both."""
    session, group = _session(node, task.session), _group(task.group.tobytes())
    is_out = np.array([holder.place not in group for holder in session.holders])
    if not session.topic or session.place not in group or (~is_out).sum() < session.threshold:
        raise RefusedError(f"it helps to unmask only a sum of itself and {session.threshold - 1} neighbours")
    session.commit("unmasked", task.group)
    _enter(node, session.topic, group)
    return session.shares[np.arange(len(is_out)), is_out.astype(np.intp)]


def _enter(node: Node, topic: str, group: Group) -> None:
    """The group is on disk before a share leaves, so that no restart makes the node forget the sum."""
    key = f"sums/{node.order.run_id}/{topic}"
    opened = Opened.from_bytes(node.store.get(key))
    if group in opened.groups:
        return
    if opened.groups and opened.admitted(group, _least(node)) != group:
        raise RefusedError(f"this sum, less an earlier one, would show fewer than {_least(node)} nodes")
    opened.groups.append(group)
    node.store.put(key, opened.to_bytes())


def _session(node: Node, session_id: int) -> Session:
    session = node.hold(node.store).secure_session
    if not isinstance(session, Session) or session.id != session_id:
        raise SkipError(steps.LOST_KEYS)
    return session


def _least(node: Node) -> int:
    return node.options.least_group or 2


def _nonce(sender: int, receiver: int) -> bytes:
    """Two nodes share a key, which each uses once."""
    return sender.to_bytes(6, "little") + receiver.to_bytes(6, "little")
