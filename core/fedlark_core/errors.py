"""Errors whose message is written for the user."""


class FedlarkError(Exception):
    """Bad input or a condition that the user can fix. The message is one line and names the cause."""


class RefusedError(FedlarkError):
    """The edge's privacy policy forbids the work: its sharing level, or its total budget."""
