"""Real wheels of a few bytes, and an index that serves them on the loopback address."""

import base64
import contextlib
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def make_wheel(name, version, source="", requires=(), tag="py3-none-any"):
    return pack_wheel(name, version, {f"{name.removesuffix('_nightly')}.py": source}, requires, tag)


def pack_wheel(name, version, contents, requires=(), tag="py3-none-any"):
    """Its file name and its bytes."""
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        **contents,
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return f"{name}-{version}-{tag}.whl", content.getvalue()


class Index(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.wheels = {}
        self.listings = {}
        self.downloads = []
        self.login = None
        self.down = False
        self.caching = "no-store"  # of wheels

    def publish(self, name, version, day, *contents, yanked=False, **options):
        file, content = make_wheel(name, version, *contents, **options)
        self.wheels[file] = content
        entry = {"filename": file, "url": f"/files/{file}", "hashes": {}, "yanked": yanked}
        entry |= {"upload-time": f"{day}T12:00:00Z"} if day else {}
        self.listings.setdefault(name.replace("_", "-"), []).append(entry)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        kind, name = self.path.strip("/").split("/")
        login = index.login and "Basic " + base64.b64encode(index.login.encode()).decode()
        if index.down:
            self.send_error(503)
        elif login and self.headers["Authorization"] != login:
            self.send_error(401)
        elif kind == "files":
            index.downloads += [name] * (self.command == "GET")
            self.answer(index.wheels[name], "application/octet-stream", index.caching)
        elif name in index.listings:
            listing = {"meta": {"api-version": "1.1"}, "name": name, "files": index.listings[name]}
            self.answer(json.dumps(listing).encode(), "application/vnd.pypi.simple.v1+json")
        else:
            self.send_error(404)

    do_HEAD = do_GET

    def answer(self, body, kind, caching="no-store"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", caching)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_index():
    with Index() as index:
        thread = threading.Thread(target=index.serve_forever, args=[0.05])
        thread.start()
        try:
            yield index
        finally:
            index.shutdown()
            thread.join()
