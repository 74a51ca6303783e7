"""A workload in the optimizer's terms: bits, cycles, and what the batteries can still give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedlark_cloud.rounds.channels import unplanned_bill
from fedlark_cloud.rounds.clock import Clock
from fedlark_cloud.rounds.line import Line
from fedlark_cloud.rounds.workload import SCORE_BYTES, Workload, by_node
from fedlark_core.arrays import Bools
from fedlark_core.learning.flops import row_flops
from fedlark_core.radio.energy import Bill, Work
from fedlark_core.radio.planning import Links, Plan, PlanRequest
from fedlark_core.wire.records import context_of

_CLOSING_MARGIN = 2
"""The scores take up to two exchanges, on channels that will have changed."""
_LOSS_DEVIATIONS = 3


def with_work(line: Line, workload: Workload, clock: Clock, nodes: Sequence[str], links: Links) -> Links:
    """What happens only once, or by bad luck, is spread over the rounds that are left."""
    run, own, places = line.run, links.devices, line.run.places(nodes)
    foreseen = (clock.last_rounds_left or clock.progress_left + 2) - 1
    rounds_left = max(workload.rounds - clock.rounds_done if workload.rounds else foreseen, 1)
    bits = (
        by_node(run.config.payload_bits, nodes)
        if run.config.payload_bits
        else 8 * by_node(workload.upload_bytes, nodes)
    )
    if links.is_lossy:
        packets = np.maximum(np.ceil(bits / run.config.radio.packet_bits), 1)
        bits *= 1 + _LOSS_DEVIATIONS / np.sqrt(packets) / rounds_left
    row_cycles = (workload.planning or run.config.planning).cycles_per_row
    other_cycles = (by_node(workload.other_flops, nodes) + clock.unplanned_flops) / own.flops_per_cycle
    download_bytes = np.full(len(nodes), workload.download_bytes + clock.unplanned_bytes, np.float64)
    if workload.model:
        context = context_of((workload.model.blueprint.text,))
        download_bytes += len(context) * line.held.untold(context, places) / rounds_left
    is_counted = run.counts_flops and workload.row_flops is not None
    return replace(
        links,
        payload_bits=bits,
        cycles_per_step=by_node(workload.step_rows, nodes)
        * ((workload.row_flops or 0) / own.flops_per_cycle if is_counted else row_cycles),
        other_cycles=other_cycles * run.counts_flops,
        download_bits=8 * download_bytes * run.counts_whole_device,
    )


def closing_bill(line: Line, workload: Workload, nodes: Sequence[str], links: Links) -> Bill:
    """About what scoring the global model will cost after the rounds, erring high."""
    run, model, nothing = line.run, workload.model, np.zeros(len(nodes))
    if not (model and run.counts_whole_device):
        return Bill(nothing, nothing, nothing, nothing, nothing)
    rows = run.row_counts[run.places(nodes)][:, (0, 2)].sum(axis=1)
    model_bytes = workload.down.for_whole_model().most_bytes if workload.down else model.weights.nbytes
    work = Work(
        rows * row_flops(model.blueprint).forward / links.devices.flops_per_cycle,
        nothing + 8 * SCORE_BYTES,
        nothing + 8 * (model_bytes + SCORE_BYTES),
    )
    bill = unplanned_bill(links, work)
    return Bill(*(np.nan_to_num(_CLOSING_MARGIN * part, posinf=0) for part in bill))


def request_for(
    line: Line, workload: Workload, clock: Clock, nodes: Sequence[str], links: Links
) -> PlanRequest:
    """For links that have their work. Each battery keeps enough for the scores."""
    run, planning = line.run, workload.planning or line.run.config.planning
    if np.isfinite(links.devices.battery_j).any():
        left_j = links.devices.battery_j - line.spent_j[run.places(nodes)]
        left_j = np.maximum(left_j - closing_bill(line, workload, nodes, links).energy_j, 0)
        links = replace(links, devices=replace(links.devices, battery_j=left_j))
    return PlanRequest(
        links,
        remaining_progress=max(clock.progress_left, 0.0),
        remaining_s=clock.remaining_s,
        steps_per_halving=planning.steps_per_halving,
        solver=planning.solver,
        rounds_left=None if workload.rounds is None else workload.rounds - clock.rounds_done,
        steps=None if workload.steps is None else by_node(workload.steps, nodes).astype(np.int64),
        previous_rounds=clock.last_rounds_left,
        share_band=workload.share_band,
        objective=run.config.planning.objective,
        turn_share=1 if workload.keeps_nodes else len(nodes) / len(workload.step_rows),
    )


def unpaid(links: Links, plan: Plan) -> Bools:
    """The nodes that were not served though a route was open to them, so that it was for their batteries."""
    has_route = (links.gain_bs > 0) | ((links.gain_uav > 0) & (plan.relayed.sum() < links.relay_slots))
    is_flat: Bools = ~plan.served & has_route & np.isfinite(links.devices.battery_j)
    return is_flat
