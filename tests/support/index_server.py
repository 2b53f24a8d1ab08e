"""A package index on loopback that can misbehave."""

import base64
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class IndexServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.yanked = {}, set()
        self.html = self.ignores_ranges = self.states_hashes = False
        self.login = None
        self.faults = {"page": [], "file": []}  # Each is used once: a status, "cut" or "stall".
        self.requests, self.bytes_sent = [], 0
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        server, name = self.server, unquote(self.path.partition("?")[0].rpartition("/")[2])
        server.requests.append(self.path)
        faults = server.faults["file" if name else "page"]
        self.fault = faults.pop(0) if faults else None
        if (
            server.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(server.login.encode()).decode()}"
        ):
            self.answer(401)
        elif isinstance(self.fault, int):
            self.answer(self.fault, **{"Retry-After": "0"})
        elif self.path.partition("?")[0].endswith("/simple/vllm/"):
            self.page()
        elif name in server.files:
            self.file(server.files[name])
        else:
            self.answer(404)

    do_HEAD = do_GET

    def page(self):
        files = [
            {"filename": n, "url": f"../../files/{n}", "hashes": {}, "yanked": n in self.server.yanked}
            for n in self.server.files
        ]
        for file in files if self.server.states_hashes else ():
            file["hashes"] = {"sha256": hashlib.sha256(self.server.files[file["filename"]]).hexdigest()}
        if self.server.html:
            links = "".join(f"<a href='{f['url']}'{' data-yanked' * f['yanked']}>{f['filename']}</a>" for f in files)
            self.answer(200, links.encode(), **{"Content-Type": "text/html"})
        else:
            page = json.dumps({"meta": {"api-version": "1.0"}, "name": "vllm", "files": files})
            self.answer(200, page.encode(), **{"Content-Type": "application/vnd.pypi.simple.v1+json"})

    def file(self, data):
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if span and not self.server.ignores_ranges:
            start, last = int(span[1]), min(int(span[2]), len(data) - 1)
            self.answer(206, data[start : last + 1], **{"Content-Range": f"bytes {start}-{last}/{len(data)}"})
        else:
            self.answer(200, data, **{"Accept-Ranges": "none" if self.server.ignores_ranges else "bytes"})

    def answer(self, status, body=b"", **headers):
        if self.fault == "stall":
            time.sleep(1)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.bytes_sent += len(body)
            self.wfile.write(body[: len(body) // 2] if self.fault == "cut" else body)
