"""Sionna's side of benchmarks/link.py, which runs this in Sionna's own environment.

It draws each scenario's links from Sionna's TDL channels, asks its PHY abstraction how likely every MCS is to
fail in every slot, and runs its OLLA over them at each step. It saves one file a scenario.
With no scenario, it prints the seconds that its OLLA takes for a frame of one link.

python benchmarks/link_sionna.py FOLDER SCENARIO...
"""

import sys
import time
import zlib
from pathlib import Path

import link_scenarios as plan
import numpy as np
import sionna.phy
import torch
from link_scenarios import BLOCKS, ELEMENTS
from sionna.phy.channel import cir_to_ofdm_channel
from sionna.phy.channel.tr38901 import TDL
from sionna.sys import EESM, OuterLoopLinkAdaptation, PHYAbstraction

FRAMES = plan.CLEAR_FRAMES + plan.LOSS_FRAMES
PDSCH = 1
MCS_COUNT = 29
USABLE = {1: range(3, 29), 2: range(2, 28)}  # Sionna has no curves for the others
CQI_DB = np.linspace(-6.5, 21.5, 15)


def fading(scenario: plan.Scenario) -> np.ndarray:
    """(frames, resource blocks): the power gain after combining the antennas, with a mean of 1."""
    speed = scenario.speed_kmh / 3.6
    channel = TDL(
        scenario.tdl,
        scenario.spread_ns * 1e-9,
        3.5e9,
        min_speed=0.7 * speed,
        max_speed=1.3 * speed,
        num_rx_ant=scenario.antennas,
    )
    response = cir_to_ofdm_channel((torch.arange(BLOCKS) - BLOCKS / 2) * 180e3, *channel(1, FRAMES, 1e3))
    return response.abs().square().mean(2).reshape(FRAMES, BLOCKS).numpy()


def noise_rise(scenario: plan.Scenario, generator: np.random.Generator) -> np.ndarray:
    rise, start = np.ones(FRAMES), 0
    while scenario.burst and start < FRAMES:
        on, off, rise_db = scenario.burst
        start += generator.geometric(1 / off)
        end = start + generator.geometric(1 / on)
        rise[start:end] += 10 ** (generator.normal(rise_db, 2) / 10)
        start = end
    return rise[:, None]


def every_mcs(phy: PHYAbstraction, sinr: np.ndarray, table: int) -> tuple[np.ndarray, np.ndarray]:
    """By frame and MCS, the chance of an error and the effective SINR in dB."""
    usable = list(USABLE[table])
    mcs = torch.tensor(usable, dtype=torch.int32).expand(FRAMES, -1)
    grid = torch.tensor(sinr, dtype=torch.float32)[:, None, :, None, None].expand(-1, -1, -1, len(usable), -1)
    effective = EESM()(grid, mcs, mcs_table_index=table)
    _, _, _, errors, _ = phy(
        mcs,
        sinr_eff=effective,
        num_allocated_re=torch.full_like(mcs, ELEMENTS),
        mcs_table_index=table,
        mcs_category=PDSCH,
    )
    chances, effective_db = np.ones((FRAMES, MCS_COUNT), np.float32), np.zeros((FRAMES, MCS_COUNT))
    chances[:, usable], effective_db[:, usable] = errors.numpy(), 10 * effective.log10().numpy()
    return chances, effective_db


def block_bits(phy: PHYAbstraction, table: int) -> np.ndarray:
    mcs = torch.tensor(USABLE[table], dtype=torch.int32).expand(100, -1)
    delivered = phy(
        mcs,
        sinr_eff=torch.full(mcs.shape, 1e3),
        num_allocated_re=torch.full_like(mcs, ELEMENTS),
        mcs_table_index=table,
        mcs_category=PDSCH,
    )[0]
    bits = np.zeros(MCS_COUNT)
    bits[list(USABLE[table])] = delivered.amax(0).numpy()
    return bits


def reports(phy: PHYAbstraction, scenario: plan.Scenario, sinr: np.ndarray, generator) -> dict:
    """What the log holds in each frame, and the same in dB for OLLA. A missing report is NaN."""
    if scenario.report == "wideband_snr":
        measured_db = 10 * np.log10(sinr.mean(1))
    else:  # the effective SINR of the best MCS, which is the measure that OLLA expects
        chances, effective_db = every_mcs(phy, sinr, scenario.table)
        best = np.where(chances <= plan.TARGET, np.arange(MCS_COUNT), USABLE[scenario.table][0]).max(1)
        measured_db = effective_db[np.arange(FRAMES), best]
    bias_db = generator.uniform(-scenario.bias_db, scenario.bias_db)
    measured_db = measured_db + bias_db + generator.normal(0, scenario.noise_db, FRAMES)
    measured_db[generator.random(FRAMES) < scenario.missing_reports] = np.nan
    taken = (np.arange(FRAMES) - scenario.report_delay) // scenario.report_every * scenario.report_every
    report_db = np.where((taken >= 0) & bool(scenario.report), measured_db[taken], np.nan)
    if scenario.report == "cqi":
        cqi = np.where(np.isnan(report_db), np.nan, np.searchsorted(CQI_DB, report_db))
        return {"report": cqi, "report_db": CQI_DB[0] + 2 * (cqi - 1)}
    is_ratio = scenario.report == "wideband_snr"
    return {"report": 10 ** (report_db / 10) if is_ratio else report_db, "report_db": report_db}


def link(phy: PHYAbstraction, scenario: plan.Scenario, generator: np.random.Generator) -> dict:
    snr = fading(scenario) * 10 ** (generator.uniform(*scenario.snr_db) / 10)
    sinr = snr / noise_rise(scenario, generator)
    loss = np.where(np.arange(FRAMES) < plan.CLEAR_FRAMES, 1, 10 ** (plan.LOSS_DB / 10))
    chances, _ = every_mcs(phy, sinr / loss[:, None], scenario.table)
    frames, block = np.arange(FRAMES), scenario.shuffled
    turn = np.argsort(np.argsort(frames // block + generator.random(FRAMES)))
    known_at = turn + block - 1 + scenario.feedback_delay
    return {
        "chances": chances,
        "draws": generator.random(FRAMES),
        "known_at": np.where(generator.random(FRAMES) < scenario.lost_feedback, -1, known_at),
        **reports(phy, scenario, sinr if scenario.reports_see_bursts else snr, generator),
    }


def olla(phy: PHYAbstraction, links: list[dict], tables: list[int], step_db: float) -> np.ndarray:
    """(links, frames): the MCS that Sionna's OLLA sends. With no report, it takes the SINR to be 10 dB."""
    loop = OuterLoopLinkAdaptation(phy, len(links), plan.TARGET, step_db, sinr_eff_init=10.0)
    sinr = torch.tensor(np.nan_to_num(10 ** (np.stack([each["report_db"] for each in links], 1) / 10)))
    fails = np.stack([each["draws"][:, None] < each["chances"] for each in links], 1)
    known_at = np.stack([each["known_at"] for each in links], 1)
    feedback = np.full((known_at.max() + 2, len(links)), -1)  # a lost outcome lands in the last row
    elements, table, every = torch.full((len(links),), ELEMENTS), torch.tensor(tables), np.arange(len(links))
    sent = np.zeros((len(links), FRAMES), np.int8)
    for frame in range(FRAMES):
        sent[:, frame] = loop(elements, torch.tensor(feedback[frame]), sinr[frame], table, PDSCH)
        feedback[known_at[frame], every] = ~fails[frame, every, sent[:, frame]]
    return sent


def main(folder: Path, names: list[str]) -> None:
    phy, count = PHYAbstraction(), plan.LOGGED_LINKS + plan.TESTED_LINKS
    if not names:
        one = link(phy, plan.SCENARIOS["walk"], np.random.default_rng(0))
        start = time.perf_counter()
        olla(phy, [one], [1], 1.0)
        print((time.perf_counter() - start) / FRAMES)
        return
    links, tables = [], []
    for name in names:
        sionna.phy.config.seed = seed = zlib.crc32(name.encode())
        generator = np.random.default_rng(seed)
        links += [link(phy, plan.SCENARIOS[name], generator) for _ in range(count)]
        tables += [plan.SCENARIOS[name].table] * count
    steps = sorted({*plan.STEPS_DB, *(plan.SCENARIOS[name].logged_step_db for name in names)})
    sent = np.stack([olla(phy, links, tables, step) for step in steps], 1)
    for number, name in enumerate(names):
        own = slice(number * count, (number + 1) * count)
        arrays = {key: np.stack([each[key] for each in links[own]]) for key in links[0]}
        bits = block_bits(phy, plan.SCENARIOS[name].table)
        np.savez_compressed(folder / f"{name}.npz", **arrays, bits=bits, steps_db=steps, olla=sent[own])


if __name__ == "__main__":
    with torch.inference_mode():
        main(Path(sys.argv[1]), sys.argv[2:])
