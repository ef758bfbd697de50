"""Starts, on loopback, the workers and the web server that samples name."""

import re
import subprocess
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pages import Line, Sample

SITE = "https://example.com"
# The start of a string that holds a URL's site, or a host and a port.
_ADDRESS = re.compile(
    r"""(?<=["'])(?:https?://[^/"']+|(?:localhost|\[[\w:]+\]|[\w-]+\.[\w.-]+):\d+)"""
)


class NoServerError(Exception):
    pass


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


class Servers(ExitStack):
    """Each takes a free port, and serves until the `with` block ends."""

    def __init__(self, worker_program: Path) -> None:
        super().__init__()
        self._worker_program = worker_program

    def provide_for(self, sample: Sample, folder: Path) -> None:
        """Gives the sample servers of its own, and puts their addresses in it."""
        started = {
            address: self._start(address, folder)
            for address in set(_ADDRESS.findall(sample.code))
        }
        sample.lines = [
            Line(line.number, _ADDRESS.sub(lambda m: started[m[0]], line.text))
            for line in sample.lines
        ]

    def _start(self, address: str, folder: Path) -> str:
        if address == SITE:
            return self._start_web_server(folder)
        if address == "127.0.0.1:0":
            return address
        if address.startswith("127.0.0.1:"):
            return self._start_worker()
        raise NoServerError(
            f"nothing stands in for {address}. Use 127.0.0.1:PORT for a worker or "
            f"{SITE} for files, or mark the sample 'not run'"
        )

    def _start_web_server(self, folder: Path) -> str:
        handler = partial(_QuietHandler, directory=str(folder))
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def _start_worker(self) -> str:
        if not self._worker_program.exists():
            raise NoServerError(f"it needs {self._worker_program}, from -Dgrpc=enabled")
        command = [str(self._worker_program), "--address", "127.0.0.1:0"]
        worker = self.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        )
        self.callback(worker.terminate)
        assert worker.stdout is not None
        if listening := re.match(r"listening on (\S+)", worker.stdout.readline()):
            return listening[1]
        raise NoServerError("its worker did not start")
