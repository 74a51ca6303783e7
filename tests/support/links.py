"""A small link model, learned once, and simulated links to run it on."""

from functools import cache

import pandas as pd

import fedlark
from fedlark_core.config.link import LinkSettings
from fedlark_edge.link.simulator import olla_log, simulate_link

SETTINGS = LinkSettings()


def link(name="new", frames=2000, **options):
    return simulate_link(SETTINGS, name, 0, frames, **options)


def logs(nodes=4, frames=1500):
    return {f"radio{n}": pd.DataFrame(olla_log(SETTINGS, link(f"radio{n}", frames))) for n in range(nodes)}


@cache
def learned():
    return fedlark.run("link", data=logs(6), rounds=12)


@cache
def link_model():
    return fedlark.LinkController.load(learned().folder).model
