"""An S3 server and a web server, both on loopback."""

import contextlib
import json
import socket
import subprocess
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

HOST = "127.0.0.1"
BUCKET, KEY, SECRET = "stores", "test-key-id", "test-secret-key"


def retries(count, seconds=0.02):
    pause = timedelta(seconds=seconds)
    return {"max_retries": count, "backoff": {"init_backoff": pause, "max_backoff": 2 * pause}}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Seaweed:
    """SeaweedFS with one bucket, which can be killed and started again on the same data."""

    def __init__(self, program, folder):
        self.folder = folder
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (folder / "data").mkdir()
        names = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        flags = {
            **ports,
            "dir": "data",
            "ip": HOST,
            "ip.bind": HOST,
            "master.peers": "none",
            "master.electionTimeout": "200ms",
            "master.heartbeatInterval": "50ms",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        self._command = [program, "server", *(f"-{name}={value}" for name, value in flags.items())]
        self.options = {
            "endpoint": f"http://{HOST}:{ports['s3.port']}",
            "access_key_id": KEY,
            "secret_access_key": SECRET,
            "region": "us-east-1",
        }
        self._process = None

    def client(self, prefix=None, **options):
        options = {**self.options, "client_options": {"allow_http": True}, **options}
        return S3Store(BUCKET, prefix=prefix, **options)

    def start(self):
        if self._process is not None:
            return
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self.folder, stdout=log, stderr=log)
        # SeaweedFS makes a bucket when its administrator first writes to it.
        client, deadline = self.client(retry_config=retries(0)), time.monotonic() + 60
        while time.monotonic() < deadline and self._process.poll() is None:
            with contextlib.suppress(BaseError, OSError):
                client.put("ready", bytes(4096))
                client.get("ready").bytes()
                return
            time.sleep(0.1)
        raise RuntimeError(f"SeaweedFS did not start:\n{(self.folder / 'log').read_text()[-3000:]}")

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None


class Website(ThreadingHTTPServer):
    """Serves a folder, with byte ranges, and notes each request."""

    def __init__(self, folder):
        super().__init__((HOST, 0), _Handler)
        self.folder, self.url = folder, f"http://{HOST}:{self.server_port}"
        self.requests = []
        # Called with each request before it is answered. It may give a status to answer with.
        self.intercept = lambda request: None
        self.takes_ranges = self.gives_tags = True
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        self._thread.start()

    def close(self):
        self.shutdown()
        self.server_close()
        self._thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.command, self.path))
        if status := site.intercept(self):
            return self._answer(status, str(self.headers).encode())
        path = site.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if not path.is_file():
            return self._answer(404)
        data, status = path.read_bytes(), path.stat()
        headers = {"Last-Modified": self.date_time_string(status.st_mtime)}
        if site.gives_tags:
            headers["ETag"] = f'"{status.st_ino}-{status.st_mtime_ns}"'
        if "Range" not in self.headers or not site.takes_ranges:
            return self._answer(200, data, headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(data):
            return self._answer(416)
        last = min(last, len(data) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self._answer(206, data[first : last + 1], headers)

    do_HEAD = do_GET

    def _answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *_):
        pass
