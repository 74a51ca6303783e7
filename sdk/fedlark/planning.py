"""One optimizer instance, solved on its own: `fedlark plan` and `fedlark.plan`."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

import numpy as np
from pydantic import Field, ValidationError, model_validator

from fedlark_core.config.build import explain
from fedlark_core.config.limits import MAX_NODES, RANGES, limited
from fedlark_core.config.radio import Solver
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.planning import Links
from fedlark_optimizer.alternating import solve_alternating
from fedlark_optimizer.deadline import shortest_deadline_s
from fedlark_optimizer.global_search import solve_global
from fedlark_optimizer.problem import Problem
from fedlark_optimizer.routes import Routes, servable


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

    @model_validator(mode="after")
    def _one_value_a_node(self) -> Self:
        nodes = len(self.samples) if self.K is None else self.K
        for name, values in self:
            if isinstance(values, list) and len(values) != nodes:
                raise ValueError(f"{name} has {len(values)} values for {nodes} nodes")
        return self

    def links(self) -> Links:
        return Links(
            np.array(self.gain_bs),
            np.array(self.gain_uav),
            np.array(self.payload_bits),
            np.multiply(self.samples, self.cycles_per_sample),
            np.array(self.f_max),
            np.array(self.p_max),
            self.relay_slots,
            self.delta_t,
            self.kappa,
            self.bandwidth,
            self.noise_power,
        )


def plan(instance: Mapping[str, Any], solver: Solver = "global") -> dict[str, Any]:
    """The least-energy eta, relays `x`, speeds `f` and powers `p` that make progress `a` within `tau`.

    `energy` is over all `n` rounds of `i` steps, which are real numbers. An infeasible instance gives
    `feasible` false and `shortest_deadline_s`; that is None if the nodes in `unserved` have no route at all.
    """
    if solver not in get_args(Solver):
        raise FedlarkError(f"unknown solver {solver!r}: choose from {', '.join(get_args(Solver))}")
    if not isinstance(instance, Mapping):
        raise FedlarkError(f"an instance is an object with the keys {', '.join(Instance.model_fields)}")
    try:
        given = Instance.model_validate(dict(instance))
    except ValidationError as error:
        raise FedlarkError(explain(error)) from None

    links = given.links()
    if unserved := np.flatnonzero(~servable(links)).tolist():
        return {"feasible": False, "shortest_deadline_s": None, "unserved": unserved}
    problem = Problem(Routes.of(links), given.a, given.tau, given.v)
    solution = solve_global(problem)
    if solution is None:
        return {"feasible": False, "shortest_deadline_s": shortest_deadline_s(problem)}
    if solver == "alternating" and (solution := solve_alternating(problem)) is None:
        raise FedlarkError("the alternating solver cannot start on this feasible instance: use global")
    return {
        "feasible": True,
        "eta": solution.eta,
        "x": solution.allocation.relayed.astype(int).tolist(),
        "f": solution.allocation.f_hz.tolist(),
        "p": solution.allocation.p_w.tolist(),
        "energy": solution.energy_j,
        "n": solution.rounds,
        "i": -given.v * math.log2(solution.eta),
    }
