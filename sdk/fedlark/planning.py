"""One optimizer instance, solved on its own: `fedlark plan` and `fedlark.plan`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Self, get_args

import numpy as np
from pydantic import Field, ValidationError, model_validator

from fedlark_core.config.build import explain
from fedlark_core.config.limits import MAX_NODES, RANGES, limited
from fedlark_core.config.radio import Goal, RadioConfig, Solver
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.devices import Devices
from fedlark_core.radio.planning import Links, PlanRequest
from fedlark_optimizer.alternating import solve_alternating
from fedlark_optimizer.checks import check_request
from fedlark_optimizer.deadline import shortest_deadline_s
from fedlark_optimizer.global_search import solve_global
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import Routes, servable

_DEVICE_KEYS = ("f_min_hz", "static_w", "efficiency", "circuit_w", "receive_w", "battery_j")


class Instance(Section):
    """SI units, with linear power gains. Each list has one value a node."""

    K: int | None = None
    relay_slots: int = limited("relay_slots")
    tau: float = Field(gt=0, le=RANGES["remaining_s"][1])
    a: float = Field(ge=1e-9, le=RANGES["remaining_progress"][1])
    v: float = limited("steps_per_halving")
    delta_t: float = limited("relay_delay_s")
    kappa: float = limited("kappa")
    bandwidth: float = limited("bandwidth_hz")
    noise_power: float = limited("noise_w")
    samples: list[Annotated[float, Field(ge=1, le=1e9)]] = Field(min_length=1, max_length=MAX_NODES)
    cycles_per_sample: list[Annotated[float, Field(ge=1, le=1e13)]]
    payload_bits: list[Annotated[float, Field(ge=1, le=RANGES["payload_bits"][1])]]
    f_max: list[Annotated[float, limited("f_max_hz")]]
    p_max: list[Annotated[float, limited("p_max_w")]]
    gain_bs: list[Annotated[float, limited("gain_bs")]]
    gain_uav: list[Annotated[float, limited("gain_uav")]]
    devices: dict[str, float | list[float]] = {}
    """Values of the settings `devices.*` that the published device lacks, for all nodes or for each."""
    download_bits: Annotated[float, limited("download_bits")] = 0
    downlink_power: float = limited("sender_w", 1.0)
    least_snr: float = limited("least_snr", 0.0)
    packet_errors: bool = False
    objective: Goal = "energy"

    @model_validator(mode="after")
    def _one_value_a_node(self) -> Self:
        nodes = len(self.samples) if self.K is None else self.K
        for name, values in (*self, *self.devices.items()):
            if isinstance(values, list) and len(values) != nodes:
                raise ValueError(f"{name} has {len(values)} values for {nodes} nodes")
        for name in self.devices.keys() - _DEVICE_KEYS:
            raise ValueError(f"devices takes {', '.join(_DEVICE_KEYS)}, and not {name[:40]!r}")
        return self

    def links(self) -> Links:
        radio = RadioConfig(
            relay_slots=self.relay_slots,
            relay_delay_s=self.delta_t,
            bandwidth_hz=self.bandwidth,
            noise_w=self.noise_power,
            downlink_power_w=self.downlink_power,
            packet_errors=self.packet_errors,
        )
        devices = Devices.of(
            len(self.samples), f_max_hz=self.f_max, p_max_w=self.p_max, kappa=self.kappa, **self.devices
        )
        cycles = np.multiply(self.samples, self.cycles_per_sample)
        return Links.of(
            *(self.gain_bs, self.gain_uav, self.payload_bits, cycles, radio, devices, self.download_bits),
            least_snr=self.least_snr,
        )


def plan(instance: Mapping[str, Any], solver: Solver = "global") -> dict[str, Any]:
    """The least-energy eta, relays `x`, speeds `f` and powers `p` that make progress `a` within `tau`.

    With `objective` "time", within the shortest time that is feasible. `energy` and `time` are over all `n`
    rounds of `i` steps, which are real numbers. An infeasible instance gives `feasible` false and
    `shortest_deadline_s`; that is None if a battery never lasts, or the nodes in `unserved` have no route.
    """
    if solver not in get_args(Solver):
        raise FedlarkError(f"unknown solver {solver!r}: choose from {', '.join(get_args(Solver))}")
    if not isinstance(instance, Mapping):
        keys = [name for name, field in Instance.model_fields.items() if field.is_required()]
        raise FedlarkError(f"an instance is an object with the keys {', '.join(keys)}")
    try:
        given = Instance.model_validate(dict(instance))
    except ValidationError as error:
        raise FedlarkError(explain(error)) from None

    links = given.links()
    check_request(PlanRequest(links, given.a, given.tau, given.v))
    if unserved := np.flatnonzero(~servable(links)).tolist():
        return {"feasible": False, "shortest_deadline_s": None, "unserved": unserved}
    problem = Problem(Routes.of(links), given.a, given.tau, given.v)
    if given.objective == "time":
        problem = replace(problem, deadline_s=min(shortest_deadline_s(problem) or math.inf, given.tau))
    solution = solve_global(problem)
    if solution is None:
        return {"feasible": False, "shortest_deadline_s": shortest_deadline_s(problem)}
    if solver == "alternating" and (solution := solve_alternating(problem)) is None:
        raise FedlarkError("the alternating solver cannot start on this feasible instance: use global")
    best, steps = solution.allocation, -given.v * math.log2(solution.eta)
    return {
        "feasible": True,
        "eta": solution.eta,
        "x": best.relayed.astype(int).tolist(),
        "f": best.f_hz.tolist(),
        "p": best.p_w.tolist(),
        "energy": solution.energy_j,
        "time": solution.rounds * float((best.radio_s + steps * links.cycles_per_step / best.f_hz).max()),
        "n": solution.rounds,
        "i": steps,
    }
