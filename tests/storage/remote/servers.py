"""An S3 server, an Azure emulator and a web server, all on loopback."""

import base64
import contextlib
import hmac
import itertools
import json
import os
import socket
import subprocess
import threading
import time
from datetime import timedelta
from email.utils import formatdate
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import AzureStore, S3Store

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
    """SeaweedFS with one bucket. Its S3 server is a process of its own, which can be killed."""

    def __init__(self, program, folder):
        self._program, self._folder, self._log = program, folder, folder / "log"
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        # One volume is enough. Even so, it holds puts back until 15 seconds after its start.
        (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        (folder / "data").mkdir()
        s3_port, s3_grpc_port, *others = self._ports = free_ports(8)
        parts = itertools.product(["master", "volume", "filer"], ["port", "port.grpc"])
        ports = dict(zip(map(".".join, parts), others, strict=True))
        self._flags = {
            "server": {
                **ports,
                "dir": "data",
                "ip": HOST,
                "ip.bind": HOST,
                "master.peers": "none",
                "master.telemetry": "false",
                "master.volumeSizeLimitMB": 256,
                "volume.minFreeSpace": 0,
                "filer": "true",
                "filer.localSocket": "filer.sock",
            },
            "s3": {
                "filer": f"{HOST}:{ports['filer.port']}.{ports['filer.port.grpc']}",
                "ip.bind": HOST,
                "port": s3_port,
                "port.grpc": s3_grpc_port,
                "port.iceberg": 0,
                "config": "s3.json",
                "localSocket": "s3.sock",
            },
        }
        self.options = {
            "endpoint": f"http://{HOST}:{s3_port}",
            "access_key_id": KEY,
            "secret_access_key": SECRET,
            "region": "us-east-1",
        }
        self._processes = {}

    def client(self, prefix=None, **options):
        options = {**self.options, "client_options": {"allow_http": True}, **options}
        return S3Store(BUCKET, prefix=prefix, **options)

    def start(self):
        """Start whatever is not running, and wait until an object can be put."""
        self._start("server", lambda: "added volume server" in self._log.read_text())
        # SeaweedFS makes a bucket when its administrator first writes to it.
        self._start("s3", lambda: self.client(retry_config=retries(0)).put("ready", b"yes"))

    def _start(self, part, is_ready):
        if part in self._processes:
            return
        command = [self._program, part, *(f"-{k}={v}" for k, v in self._flags[part].items())]
        with open(self._log, "ab") as log:
            process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        self._processes[part], deadline = process, time.monotonic() + 60
        while time.monotonic() < deadline and process.poll() is None:
            with contextlib.suppress(BaseError, OSError):
                if is_ready():
                    return
            time.sleep(0.05)
        raise RuntimeError(f"SeaweedFS did not start:\n{self._log.read_text()[-3000:]}")

    def kill(self, part="s3"):
        process = self._processes.pop(part)
        process.kill()
        process.wait()

    def close(self):
        for part in list(self._processes):
            self.kill(part)
        # No flag moves these sockets into our folder.
        for port in self._ports:
            for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                leftover.unlink()


class Website(ThreadingHTTPServer):
    """Serves a folder, with byte ranges, and notes each request."""

    request_queue_size = 256

    def __init__(self, folder):
        super().__init__((HOST, 0), _Handler)
        self.folder, self.url = folder, f"http://{HOST}:{self.server_port}"
        self.requests = []
        # Called with each request before it is answered. It may give a status to answer with.
        self.intercept = lambda request: None
        self.takes_ranges = self.gives_tags = True
        # The bytes that have been sent, and how many more answers to cut off halfway.
        self.sent, self.cuts = [], 0
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        self._thread.start()

    def close(self):
        self.shutdown()
        self.server_close()
        self._thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        # A request for the first byte only asks for the size and the ETag.
        self.kind = "look-up" if self.headers["Range"] == "bytes=0-0" else self.command
        site.requests.append((self.kind, self.path))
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
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(first), int(last or len(data))
        if first >= len(data):
            return self._answer(416)
        last = min(last, len(data) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self._answer(206, data[first : last + 1], headers)

    do_HEAD = do_GET

    def do_PUT(self):
        """Accept an upload, without keeping it."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.command, self.path))
        self._answer(self.server.intercept(self) or 200, headers={"ETag": '"uploaded"'})

    def _answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            if self.command == "GET":
                if self.server.cuts and len(body) > 1:
                    self.server.cuts, body = self.server.cuts - 1, body[: len(body) // 2]
                self.server.sent.append(len(body))
                self.wfile.write(body)

    def log_message(self, *_):
        pass


class Azurite:
    """Microsoft's emulator of Azure Blob Storage, with one container."""

    def __init__(self, program, folder):
        (port,), key = free_ports(1), base64.b64encode(SECRET.encode()).decode()
        endpoint = f"http://{HOST}:{port}/account"
        self.options = {"endpoint": endpoint, "account_name": "account", "account_key": key}
        flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        self._process = subprocess.Popen(
            [program, "--blobHost", HOST, "--blobPort", str(port), *flags],
            cwd=folder,
            env={**os.environ, "AZURITE_ACCOUNTS": f"account:{key}"},
            stdout=subprocess.DEVNULL,
        )

    def client(self, prefix=None):
        return AzureStore(
            BUCKET, prefix=prefix, client_options={"allow_http": True}, **self.options
        )

    def start(self):
        """Wait for the server, and make the container, for which obstore has no call."""
        date, version = formatdate(usegmt=True), "2021-08-06"
        signed = ["PUT", *[""] * 11, f"x-ms-date:{date}", f"x-ms-version:{version}"]
        signed += [f"/account/account/{BUCKET}", "restype:container"]
        signature = hmac.digest(SECRET.encode(), "\n".join(signed).encode(), "sha256")
        headers = {"x-ms-date": date, "x-ms-version": version}
        headers["Authorization"] = f"SharedKey account:{base64.b64encode(signature).decode()}"
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and self._process.poll() is None:
            connection = HTTPConnection(urlsplit(self.options["endpoint"]).netloc, timeout=60)
            with contextlib.closing(connection), contextlib.suppress(ConnectionError):
                connection.request("PUT", f"/account/{BUCKET}?restype=container", headers=headers)
                assert connection.getresponse().status == 201
                return
            time.sleep(0.1)
        raise RuntimeError("Azurite did not start.")

    def close(self):
        self._process.kill()
        self._process.wait()
