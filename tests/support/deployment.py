"""The services as real processes, with a real Redis, in a folder of their own."""

import multiprocessing
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import psutil

from fedlark.client import Client
from fedlark_core.errors import UnavailableError
from fedlark_core.wire.credentials import keep_secret
from fedlark_core.wire.home import Home
from support import program
from support.namespaces import enter, own_namespace

_PRELOADED = [
    "fedlark.cli",
    "fedlark.cloud_process",
    "fedlark_core.learning.training.trainer",
    "fedlark_edge.service",
    "fedlark_optimizer.service",
    "fedlark_methods.built_in",
    "pytest",
    "scipy.special",
]


@cache
def fork_server():
    """Forks of a process that has imported the libraries, but opened no channel, start in milliseconds."""
    multiprocessing.set_forkserver_preload(_PRELOADED)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def free_port():
    """Below the range of outgoing connections, one of which could else take it while its service restarts."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(condition, timeout_s=90):
    """The condition's first true value. A cloud that is down counts as false."""
    due_s = time.monotonic() + timeout_s
    while time.monotonic() < due_s:
        with suppress(UnavailableError):
            if value := condition():
                return value
        time.sleep(0.03)
    raise TimeoutError(f"line {condition.__code__.co_firstlineno} was still false after {timeout_s} s")


def assert_same_outcome(result, reference, methods):
    """Batching nodes differently changes rounding, so accuracy may differ by half a point."""
    assert result.skipped == {}
    for name in methods:
        found, expected = result.methods[name], reference.methods[name]
        assert (found.dropped, found.rounds, list(found.nodes)) == ({}, expected.rounds, list(expected.nodes))
        assert abs(found.edge_accuracy - expected.edge_accuracy) <= 0.005, name


class Deployment:
    """`fresh` starts each service as the real command, and not as a fork."""

    def __init__(self, folder, fresh=False):
        self.folder, self.fresh = Path(folder), fresh
        self.home = Home(self.folder / "home")
        self.password = keep_secret(self.folder / "password")
        self.ports = {name: free_port() for name in ("redis", "rest", "gateway", "optimizer")}
        self.gateway = f"127.0.0.1:{self.ports['gateway']}"
        self.url = f"http://127.0.0.1:{self.ports['rest']}"
        self.redis_url = f"redis://127.0.0.1:{self.ports['redis']}"
        self.client = Client(self.url, keep_secret(self.home.admin_token))
        self.processes, self._recipes = {}, {}

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        for name in list(self.processes):
            self.kill(name)
        if kind:
            for name in self._recipes:
                print(f"--- {name}\n{self.log(name)[-3000:]}")

    def start_redis(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", self.ports["redis"]]
        command += ["--dir", self.folder, "--requirepass", self.password]
        command += ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        self.start("redis", command, is_fedlark=False)

    def start_servers(self, *cloud_options, **variables):
        optimizer = f"127.0.0.1:{self.ports['optimizer']}"
        self.start_redis()
        self.start("optimizer", ["optimizer", "--listen", optimizer])
        variables = {
            "FEDLARK_RUNS": "none",
            "FEDLARK_PORT": str(self.ports["rest"]),
            "FEDLARK_GATEWAY": self.gateway,
            "FEDLARK_OPTIMIZER": optimizer,
            "FEDLARK_REDIS_URL": self.redis_url,
            "FEDLARK_REDIS_PASSWORD_FILE": str(self.folder / "password"),
            **variables,
        }
        self.start("cloud", ["cloud", *cloud_options], **variables)

    def start_edge(self, name, *options, **variables):
        self.start(name, ["edge", *options], **{"FEDLARK_CLOUD": self.gateway, **variables})

    def start(self, name, arguments, is_fedlark=True, **variables):
        self._recipes[name] = list(map(str, arguments)), is_fedlark, variables
        self.revive(name)

    def revive(self, name, **changed):
        """Starts the service again as before, but for these variables."""
        arguments, is_fedlark, variables = self._recipes[name]
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("FEDLARK_")}
        variables = {**inherited, "FEDLARK_HOME": str(self.home.root), **variables, **changed}
        log = self.folder / f"{name}.log"
        log.touch()
        if is_fedlark and not self.fresh:
            self.processes[name] = fork_server().Process(
                target=_run_fedlark, args=(arguments, variables, log, own_namespace())
            )
            self.processes[name].start()
            return
        command = [sys.executable, "-m", "fedlark", *arguments] if is_fedlark else arguments
        with log.open("a") as output:
            self.processes[name] = subprocess.Popen(command, env=variables, stdout=output, stderr=output)

    def kill(self, name):
        self.processes[name].kill()
        return self.exit_code(name)

    def exit_code(self, name):
        """Waits for the service to end."""
        process = self.processes[name]
        if isinstance(process, subprocess.Popen):
            process.wait(30)
            return self.processes.pop(name).returncode
        until(lambda: process.exitcode is not None, 30)
        return self.processes.pop(name).exitcode

    def process(self, name):
        return psutil.Process(self.processes[name].pid)

    @contextmanager
    def between_rounds(self):
        """Holds the run before its next plan, so that it cannot end while the test acts."""
        self.process("optimizer").suspend()
        assert self.client.status().run, "the run ended before it could be held"
        yield
        self.process("optimizer").resume()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def wait_for_agents(self, count, timeout_s=90):
        until(lambda: self.client.status().agents == count, timeout_s)

    def wait_for_round(self, number, timeout_s=90):
        until(lambda: (run := self.client.status().run) and run.round >= number, timeout_s)

    def submit(self, settings):
        return until(lambda: self.client.submit(settings=settings)).id

    def result(self, run_id, timeout_s=180):
        record = until(lambda: (found := self.client.run(run_id)).ended_at and found, timeout_s)
        assert record.state == "finished", record.error
        return until(lambda: self.client.result(run_id))


def _run_fedlark(arguments, variables, log, namespace):
    from fedlark.cli import main

    if namespace:
        enter(namespace)
    os.environ.clear()
    os.environ.update(variables)
    with log.open("a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.argv = ["fedlark", *arguments]
    main()
