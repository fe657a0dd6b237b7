"""The product as its users run it: commands, a server and HTTP calls."""

import io
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

from svmserve.cli.main import main
from svmserve.client import Client


def command(*arguments):
    """The exit status, output and error text of `svmserve`, run in this process."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as ended:
            status = ended.code or 0
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def succeed(*arguments):
    ended = command(*arguments)
    assert ended.status == 0, f"{arguments}: {ended.err}"
    return ended.out


def wait_for(condition, describe, patience=300):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return found


def fetch(server, path, body=None):
    """The status and body of a GET, or of a POST if there is a body. JSON is parsed."""
    connection = HTTPConnection(server.http, timeout=120)
    try:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
        response = connection.getresponse()
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("Content-Type", "") else text
    finally:
        connection.close()


@contextmanager
def serving(repo, scratch, *flags):
    """A ready server that logs its decisions to `scratch`/decisions. It has `grpc`, `http` and `client`."""
    flags = [f"--repo={repo}", f"--decision-log={scratch / 'decisions'}", "--port=0", "--http-port=0", *flags]
    log = scratch / "server.log"
    with log.open("w") as sink:
        process = subprocess.Popen([sys.executable, "-m", "svmserve", "serve", *flags], stderr=sink)

    def addresses():
        assert process.poll() is None, log.read_text()
        return re.search(r"grpc=(\S+) http=([\d.:]+)", log.read_text())

    try:
        grpc, http = wait_for(addresses, log.read_text).groups()
        with Client(grpc, timeout=120) as client:
            server = SimpleNamespace(grpc=grpc, http=http, client=client)
            wait_for(lambda: fetch(server, "/readyz")[0] == 200, log.read_text)
            yield server
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def buf(*arguments):
    program = Path(sys.executable).with_name("buf")
    return subprocess.run([program, *arguments], capture_output=True, text=True, timeout=120)
