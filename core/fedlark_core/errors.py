"""Errors whose message is written for the user."""


class FedlarkError(Exception):
    """Bad input or a condition that the user can fix. The message is one line and names the cause."""


class RefusedError(FedlarkError):
    """The edge's policy or the deadline forbids this work. The run's other methods go on."""


class SkipError(FedlarkError):
    """The task does not apply to this node. The run names it and goes on."""


class UnavailableError(FedlarkError):
    """A service or the fleet cannot be reached just now. The engine waits, says so, and tries again."""
