"""The channel state that each round is planned from."""

from collections.abc import Iterator

from fedlark_core.messages import Reply
from fedlark_core.tasks.basic import ChannelReport, ReportChannel
from fedlark_edge.work import SkipError, Work, handles


@handles(ReportChannel)
def report_channel(work: Work[ReportChannel]) -> Iterator[Reply]:
    channel = work.options.channel
    may_locate = channel.simulated or work.options.share_position
    states = channel.read(
        [node.id for node in work.nodes], work.task.time_s, work.config.radio, work.config.seed
    )
    for node, csi in zip(work.nodes, states, strict=True):
        if csi is None:
            yield node.decline(SkipError("it has no fresh channel state"))
            continue
        position = (csi.position_m[0], csi.position_m[1]) if may_locate and csi.position_m else None
        yield node.reply(facts=ChannelReport(gain_bs=csi.gain_bs, gain_uav=csi.gain_uav, position_m=position))
