"""A loopback web server with several indexes of installable toy vLLMs. It is also a proxy, to itself alone."""

import base64
import gzip
import hashlib
import html
import io
import json
import re
import ssl
import tarfile
import threading
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

BACKEND = """
import shutil
def build_wheel(folder, *args, **kwargs):
    shutil.copy({name!r}, folder)
    return {name!r}
"""


@dataclass
class File:
    """`name` is a version, with or without the tags of a wheel, or with `.tar.gz`."""

    name: str
    yanked: bool = False
    requires_python: str | None = None
    uploaded: str | None = None
    wrong_hash: bool = False
    folder: str = ""  # Where in the wheel the package lies.

    @property
    def filename(self):
        if self.name.endswith(".tar.gz"):
            return f"vllm-{self.name}"
        return f"vllm-{self.name}.whl" if "-" in self.name else f"vllm-{self.name}-py3-none-any.whl"

    def content(self, place):
        """Its `__init__.py` defines one name, which tells where the file came from."""
        version = self.name.removesuffix(".tar.gz").partition("-")[0]
        source = f"{mark(place, self.filename)} = 1\n"
        metadata = f"Metadata-Version: 2.2\nName: vllm\nVersion: {version}\n"
        wheel = _wheel(version, {f"{self.folder}vllm/__init__.py": source}, metadata)
        if not self.name.endswith(".tar.gz"):
            return wheel
        built = File(version).filename
        project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
        texts = {"vllm/__init__.py": source, "PKG-INFO": metadata, "pyproject.toml": project}
        texts["backend.py"] = BACKEND.format(name=built)
        return _sdist(version, {built: wheel, **{name: text.encode() for name, text in texts.items()}})


def mark(place, filename):
    return re.sub(r"\W", "_", f"from_{place}_{filename}")


def _wheel(version, files, metadata):
    info = f"vllm-{version}.dist-info"
    files = {**files, f"{info}/METADATA": metadata, f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n"}
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return stream.getvalue()


def _sdist(version, files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"vllm-{version}/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(stream.getvalue(), mtime=0)


@dataclass
class Place:
    """An index at /NAME/simple, with its files beside it at /NAME/files/, which also lists them."""

    files: list
    login: str | None = None
    status: int | None = None  # The answer to every request.
    moved_to: str | None = None  # The server to which requests for files are redirected.
    strangers_to: str | None = None  # The place to which requests without a login are redirected.
    login_status: int = 401  # The answer to a wrong login, or to none.
    is_html: bool = False
    page_type: str | None = None  # A wrong Content-Type for its pages.
    gzips: bool = False  # Compresses its pages, and calls a `.tar.gz` gzip-encoded.


class Site(ThreadingHTTPServer):
    def __init__(self, places, certificate=None, client_authority=None, host="127.0.0.1"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.places, self.logins_seen, self.proxy_login, self.tunnel_context = places, [], None, None
        self.url = f"{'https' if certificate else 'http'}://{host}:{self.server_port}"
        if certificate:
            context = server_context(certificate, client_authority)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


def server_context(certificate, client_authority=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    if client_authority:
        client_authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def login(self, header):
        return base64.b64decode(self.headers.get(header, "").removeprefix("Basic ")).decode() or None

    def do_CONNECT(self):
        """Whatever host is asked for, this server answers at the tunnel's other end."""
        if self.login("Proxy-Authorization") != self.server.proxy_login:
            return self.answer(407)
        self.send_response(200)
        self.end_headers()
        with self.server.tunnel_context.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)

    def do_GET(self):
        if self.path.startswith("http:") and self.login("Proxy-Authorization") != self.server.proxy_login:
            return self.answer(407)
        self.server.logins_seen.append(self.login("Authorization"))
        name, _, rest = unquote(urlsplit(self.path).path)[1:].partition("/")
        place = self.server.places.get(name, Place([], status=404))
        files = {f"files/{file.filename}": file for file in place.files}
        if place.strangers_to and not self.login("Authorization"):
            self.answer(302, headers={"Location": self.path.replace(name, place.strangers_to, 1)})
        elif place.status or (place.login and self.login("Authorization") != place.login):
            self.answer(place.status or place.login_status)
        elif rest in ("simple/vllm/", "files/"):
            self.page(name, place, is_listing=rest == "files/")
        elif rest not in files:
            self.answer(404)
        elif place.moved_to and place.moved_to != self.server.url:
            self.answer(302, headers={"Location": place.moved_to + self.path})
        else:
            is_labelled = place.gzips and rest.endswith(".gz")
            self.file(files[rest].content(name), {"Content-Encoding": "gzip"} if is_labelled else {})

    do_HEAD = do_GET

    def page(self, name, place, is_listing):
        rows = [_row(name, file) for file in place.files]
        if is_listing:
            kind = "text/html"
            text = "".join(f"<a href='{quote(row['filename'])}'>{row['filename'][:9]}..&gt;</a>" for row in rows)
        elif place.is_html:
            kind, text = "text/html", "<!DOCTYPE html>" + "".join(map(_anchor, rows))
        else:
            kind = "application/vnd.pypi.simple.v1+json"
            text = json.dumps({"meta": {"api-version": "1.0"}, "name": "vllm", "files": rows})
        if place.gzips:
            return self.answer(200, gzip.compress(text.encode()), {"Content-Type": kind, "Content-Encoding": "gzip"})
        self.answer(200, text.encode(), {"Content-Type": place.page_type or kind})

    def file(self, data, headers):
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            headers = {**headers, "Content-Range": f"bytes {span[1]}-{span[2]}/{len(data)}"}
            return self.answer(206, data[int(span[1]) : int(span[2]) + 1], headers)
        self.answer(200, data, headers)

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _row(place, file):
    return {
        "filename": file.filename,
        "url": f"../../files/{quote(file.filename)}",
        "hashes": {"sha256": hashlib.sha256(b"" if file.wrong_hash else file.content(place)).hexdigest()},
        "yanked": file.yanked,
        "requires-python": file.requires_python,
        **({"upload-time": file.uploaded} if file.uploaded else {}),
    }


def _anchor(row):
    stated = [key for key in ("yanked", "requires-python", "upload-time") if row.get(key)]
    attributes = "".join(f' data-{key}="{html.escape(str(row[key]))}"' for key in stated)
    return f'<a href="{row["url"]}#sha256={row["hashes"]["sha256"]}"{attributes}>{row["filename"]}</a>'
