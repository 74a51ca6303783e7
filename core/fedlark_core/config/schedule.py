"""A run that repeats."""

from datetime import datetime

from pydantic import BaseModel

from fedlark_core.config.run import RunConfig


class Schedule(BaseModel):
    format: int = 1
    id: str
    name: str
    config: RunConfig
    every_s: float
    next_at: datetime
    keep: int
    """The most runs of it that the cloud keeps. Nodes keep what they serve."""
    runs: list[str] = []
    """Oldest first."""
