"""Errors whose message is written for the user."""


class FedlarkError(Exception):
    """Bad input or a condition that the user can fix. The message is one line and names the cause."""


class RefusedError(FedlarkError):
    """The edge's privacy policy forbids the work: its sharing level, or its total budget."""


class UnavailableError(FedlarkError):
    """A service or the fleet cannot be reached just now. The engine waits, says so, and tries again."""
