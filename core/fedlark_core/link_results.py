"""The figures of link adaptation, as a method's `details` hold them. Throughput is a mean rate a frame."""

from typing import Annotated

from pydantic import Field

from fedlark_core.config.section import Section

_Figure = Annotated[float, Field(ge=-1e-9, le=1e15)]


class LinkShadow(Section):
    """`link_shadow`: the controller watched the test rows. These are means of its `score` over the nodes."""

    throughput: _Figure
    error_rate: _Figure
    own_throughput: _Figure
    own_error_rate: _Figure
    predicted_error_rate: _Figure
    log_loss: _Figure
    olla_log_loss: _Figure
    fallback_share: _Figure


class Carried(Section):
    throughput: _Figure
    error_rate: _Figure


class LinkLoop(Section):
    """`link_loop`: each controller ran on the same simulated links, with the same luck."""

    link: Carried
    olla: Carried
    """At the step that carried most."""
    bound: Carried
    """With the true SINR known."""
    olla_step_db: float
    frames: int
    """Of each link."""
