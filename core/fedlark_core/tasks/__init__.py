"""What the cloud can ask of a node. Each task's node side is in `fedlark_edge.tasks`."""

from fedlark_core.config.privacy import Level
from fedlark_core.config.section import Section


class Task(Section):
    """The arguments of one kind of work. Its class name identifies it on the wire."""

    @property
    def level(self) -> Level:
        """The sharing level that the answer needs. It is code, so a cloud cannot claim a lower one."""
        return "updates"


class PrivateTask(Task):
    """Work that a node at level `private` may do: its answer there holds nothing but DP releases."""

    @property
    def level(self) -> Level:
        return "private"
