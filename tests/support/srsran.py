"""Invented reports, written out as srsRAN 4G's writers do."""

import json

import numpy as np
import pandas as pd

UNIX_S = 1_900_000_000


def ue_reports(count=60, seed=0):
    """Every third is idle on the uplink, whose blocks fail mostly after a report of low SNR."""
    generator = np.random.default_rng(seed)
    snr = generator.integers(1, 30, count)
    busy = np.arange(count) % 3 != 2
    fails = busy & (np.roll(snr, 1) + generator.normal(0, 2, count) < 13)
    columns = {"time": 1000 * np.arange(1, count + 1), "cc": 0, "earfcn": 1850, "pci": 4}
    columns |= {"rsrp": snr - 110, "pl": 110 - snr, "cfo": 12, "pci_neigh": None, "rsrp_neigh": None}
    columns |= {"dl_mcs": snr // 2, "dl_snr": snr, "dl_turbo": 0.5, "dl_brate": 250_000 * snr}
    columns |= {"dl_bler": 10 * (snr < 5), "ul_mcs": generator.integers(20, size=count), "ul_buff": 0}
    return pd.DataFrame(columns | {"ul_brate": 500_000 * busy, "ul_bler": 25 * fails, "is_attached": 1.0})


def ue_csv(reports, header=True):
    text = reports.to_csv(sep=";", index=False, header=header, na_rep="n/a", lineterminator="\n")
    return text + "#eof\n"


def _records(bodies):
    """Objects follow each other with no comma, and C++ writes nan in lower case."""
    stamped = ({"type": "metrics", "timestamp": UNIX_S + 1.0 + at, **body} for at, body in enumerate(bodies))
    return "".join(json.dumps(record, indent=2).replace("NaN", "-nan") + "\n" for record in stamped)


def ue_json(reports):
    def body(row):
        mac = {key: row[key] for key in ("dl_bler", "ul_bler", "ul_buff")}
        mac |= {f"{way}_bitrate": row[f"{way}_brate"] / 1e6 for way in ("dl", "ul")}
        carrier = {key: row[key] for key in ("pci", "rsrp", "dl_snr", "dl_mcs", "ul_mcs")}
        carrier |= {"pathloss": row["pl"], "cfo": np.nan, "mac_container": mac}
        carriers = [{"carrier_container": own} for own in (carrier, carrier | {"rsrp": -130})]
        return {"carrier_list": carriers, "rrc_container": {"rrc_state": "CONNECTED"}}

    return _records(map(body, reports.to_dict("records")))


def enb_json(by_rnti):
    """The first record has no UE, as when the base station has just started."""

    def ue(rnti, row):
        own = {key: row[key] for key in ("dl_mcs", "dl_bler", "ul_mcs", "ul_bler")}
        own |= {f"{way}_bitrate": row[f"{way}_brate"] for way in ("dl", "ul")}
        own |= {"dl_cqi": row["dl_snr"] // 2, "ul_snr": row["dl_snr"] * (row["ul_brate"] > 0), "ul_phr": 20}
        bearers = [{"bearer_container": {"bearer_id": 3}}]
        return {"ue_container": {"ue_rnti": rnti, **own, "ul_bsr": 0, "bearer_list": bearers}}

    columns = ([ue(rnti, row) for row in own.to_dict("records")] for rnti, own in by_rnti.items())
    periods = [(), *zip(*columns, strict=True)]
    return _records({"cell_list": [{"cell_container": {"pci": 1, "ue_list": ues}}]} for ues in periods)


def scope_reports(count=900, seed=0):
    own = ue_reports(count, seed)
    columns = {"Timestamp": 1000 * UNIX_S + own["time"] // 4, "num_ues": 1 + own.index % 2, "RNTI": 70}
    columns |= {"dl_cqi": own["dl_mcs"], "ul_mcs": own["ul_mcs"], "ul_buffer [bytes]": 0, "phr": 20}
    columns |= {"rx_pkts uplink": 4 * (own["ul_brate"] > 0), "rx_errors uplink (%)": own["ul_bler"]}
    return pd.DataFrame(columns | {"ul_sinr": own["dl_snr"], "sum_granted_prbs": own.index % 7})
