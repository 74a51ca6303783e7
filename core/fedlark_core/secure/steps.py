"""The tasks around a masked reply. Their node side is `fedlark_edge.masking`.

1. `OfferKeys`: each node makes two fresh key pairs.
2. `ShareSecrets`: it splits its masking key and its seed among its neighbours, sealed for each.
3. The task itself, with the codec `Masked`: it adds its own mask, and one for each neighbour, which cancel.
4. `Unmask`: it gives its share of the seed of each node that is in the sum, and of the key of each other.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlark_core.config.privacy import Level, allows
from fedlark_core.errors import RefusedError
from fedlark_core.results import Score
from fedlark_core.secure.fixed_point import Masked
from fedlark_core.secure.shamir import SECRET_DIGITS, Digits
from fedlark_core.tasks import Task
from fedlark_core.wire.codecs import Codec, Packed

SEALED = "__sealed__"
"""A node's own tensor in step 3: a row from each holder, or zeros from one that sent nothing."""
SEALED_BYTES = 2 * 2 * SECRET_DIGITS + 16
LOST_KEYS = "it has lost the keys of this secure sum, as when its agent restarts"


class OfferKeys(Task[Packed]):
    """The reply is the public key for sealing, then the one for masking."""

    replies_with, needs = Packed, staticmethod(lambda task: task.level)

    session: int
    level: Level
    """That of the masked task, so that a node which would refuse it says so now."""


class ShareSecrets(Task[Packed]):
    """The holders of a node's shares are its neighbours and itself."""

    replies_with, needs = Packed, "private"

    session: int
    threshold: int
    places: NDArray[np.uint32] | None = None
    keys: Packed | None = None


class Unmask(Task[Digits]):
    replies_with, needs = Digits, "private"

    session: int
    group: Packed


def summed_name(task: Task[Any]) -> str | None:
    """The vector in its reply that is meant to be added over the nodes."""
    return getattr(task.replies_with, "summed", None)


def masked_level(task: Task[Any]) -> Level:
    """A subclass may have added fields that say more, so it must name `summed` itself to count for less."""
    level = task.sharing_level()
    return "sums" if level == "updates" and "summed" in getattr(task.replies_with, "__dict__", ()) else level


def is_masked(task: Task[Any], up: Mapping[str, Codec]) -> bool:
    return isinstance(up.get(summed_name(task) or ""), Masked)


def refuse_unmasked(task: Task[Any], up: Mapping[str, Codec]) -> None:
    """A run that aggregates securely asks for no more than level `sums` allows, even of edges that would."""
    if is_masked(task, up):
        says_little = allows("sums", masked_level(task))
    else:
        is_score = task.replies_with in (type(None), Score)
        says_little = not summed_name(task) and (is_score or allows("sums", task.sharing_level()))
    if not says_little:
        raise RefusedError(
            f"its task {type(task).__name__!r} needs each node's own reply, "
            "and under secure aggregation there are only sums"
        )
