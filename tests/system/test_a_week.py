"""A week in a minute, on real processes: two radios with daily logs, and a third that joins."""

import os
import subprocess
import sys

import httpx
import pytest

import fedlark
from fedlark_core.wire.credentials import keep_secret
from fedlark_edge.serving import kept
from support.deployment import Deployment, free_port, until
from support.lives import QUICK, accuracy, day_of_frames, inverted, write_day

RADIOS = ("car", "van")
LOSS_DB = 6


class Radio:
    """A device with its own credential, logs and state."""

    def __init__(self, deployment, name):
        self.name, self.port = name, free_port()
        self.logs, self.state = deployment.folder / f"{name}-logs", deployment.folder / f"{name}-state"
        self.logs.mkdir()
        self._deployment = deployment

    def start(self):
        credential = until(lambda: self._deployment.client.add_device([self.name])).credential
        options = "--data", self.logs, "--state", self.state, "--serve-predictions", self.port
        self._deployment.start_edge(
            self.name, "--credential", credential, *options, "--set", "data.recent=900"
        )

    def post(self, route, bodies):
        with httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False, timeout=60) as client:
            return [client.post(route, json=body).json() for body in bodies]

    def serving(self):
        try:
            return self.post("/predict", [{"row": {"snr_db": 12, "mcs": 10}}])[0].get("run")
        except httpx.TransportError:
            return None

    def errors(self, frames):
        answers = self.post("/predict", [{"row": row} for row in frames.to_dict("records")])
        return [answer["error_probability"] for answer in answers]

    def observe(self, frames):
        self.post("/observe", [{"row": row, "outcome": row["error"]} for row in frames.to_dict("records")])

    def runs_kept(self):
        return {run for file in kept.state_files(self.state, None, None) for run in kept.methods_by_run(file)}


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        yield deployment


def test_a_fleet_lives_a_week(deployment):
    client, settings = deployment.client, QUICK | {"start_from": "latest", "faults.min_nodes": 2}
    car, van = radios = [Radio(deployment, name) for name in RADIOS]

    def log_day(day, loss_db=0, rows=450, spoil=lambda frames: frames):
        for number, radio in enumerate(radios):
            write_day(radio.logs, radio.name, day, spoil(day_of_frames(day, number, rows, loss_db)))

    def told(name):
        return until(lambda: client.models(name))[0]

    def restart(*names):
        for name in names:
            deployment.kill(name)
            deployment.revive(name)

    # Monday: the first rows, and a run that repeats.
    log_day(0)
    for radio in radios:
        radio.start()
    schedule = client.schedule("3s", settings=settings, keep=100)
    deployment.result(schedule.runs[0])
    until(lambda: car.serving() and van.serving())

    # Tuesday: more rows arrive while the cloud restarts, and the schedule carries on from the last model.
    restart("cloud")
    log_day(1)

    def saw_tuesday():
        results = [client.result(run.id) for run in client.runs("finished")[:1]]
        return [
            result for result in results if [own.test_rows for own in result.nodes.values()] == [450, 450]
        ]

    [tuesday] = until(saw_tuesday)
    client.remove_schedule(schedule.id)
    until(lambda: all(run.ended_at for run in client.runs()))
    assert any("carries on from run" in note for note in tuesday.notes)
    assert schedule.runs[0] != car.serving() == told("car").serving

    # Wednesday: a radio joins with no rows, and predicts at once.
    bus, calm = Radio(deployment, "bus"), day_of_frames(2, rows=150)
    bus.start()
    until(bus.serving)
    assert (told("bus").models[0].origin, accuracy(bus.errors(calm), calm) > 0.85) == ("fleet", True)

    # Thursday: the links fade. A radio adapts from its outcomes, and keeps that through a kill.
    faded, before_fading = day_of_frames(3, 7, 150, LOSS_DB), car.serving()
    frozen = accuracy(car.errors(faded), faded)
    car.observe(day_of_frames(3, 8, 30, LOSS_DB))
    live = until(lambda: (live := told("car").live) and live.outcomes == 30 and live)
    assert live.error_rate > live.predicted_error_rate + 0.05
    car.observe(day_of_frames(3, 9, 300, LOSS_DB))
    adapted = car.errors(faded)
    assert accuracy(adapted, faded) > frozen + 0.1
    until(
        lambda: pytest.approx(adapted, abs=1e-5) == fedlark.Predictor.load(car.state).predict(faded).tolist()
    )
    restart("car")
    until(car.serving)
    assert car.errors(faded) == adapted

    # Friday: a run brings the fading to the radio that was told no outcomes.
    log_day(4, LOSS_DB, rows=900)
    deployment.wait_for_agents(3)
    friday = deployment.result(deployment.submit(settings)).run_id
    assert [car.serving(), van.serving()] == [friday, friday]
    assert accuracy(van.errors(faded), faded) > frozen + 0.1
    until(lambda: bus.serving() == friday)

    # Saturday: the logs come out inverted, and no radio serves what is learned from them.
    log_day(4, LOSS_DB, rows=900, spoil=inverted)
    saturday = deployment.result(deployment.submit(settings | {"start_from": None})).run_id
    assert [radio.serving() for radio in (car, van, bus)] == [friday] * 3
    for name in RADIOS:
        until(lambda name=name: told(name).models[0].run == saturday)
        assert told(name).models[0].verdict == "held back"

    # Sunday: a rollback holds through restarts, and a deletion reaches a radio that was away.
    variables = {"FEDLARK_URL": deployment.url, "FEDLARK_TOKEN": keep_secret(deployment.home.admin_token)}
    command = [sys.executable, "-m", "fedlark", "models", "rollback", "--node", "car"]
    subprocess.run(command, env=os.environ | variables, check=True)
    assert car.serving() == before_fading
    deployment.kill("van")
    client.delete(saturday)
    restart("cloud", "car")
    assert until(car.serving) == before_fading
    assert saturday in van.runs_kept()
    deployment.revive("van")
    until(lambda: saturday not in van.runs_kept() | car.runs_kept())
    assert (told("car").pinned, until(van.serving)) == (True, friday)
