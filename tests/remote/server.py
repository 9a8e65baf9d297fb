"""An HTTP server on loopback that serves a folder, or stands before another server, with faults."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit


class Seen(NamedTuple):
    target: str
    headers: dict
    size: int


class Answer:
    """What is about to be sent. A fault may edit it, or set `sent` to drop the connection."""

    def __init__(self, status, headers=(), body=b""):
        self.status, self.body, self.sent = status, body, None
        self.headers = {"Content-Length": len(body), **dict(headers)}

    def fail(self, status, text=""):
        self.__init__(status, body=text.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder=None, upstream=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.upstream = folder, upstream
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.takes_ranges = True
        self.fault = lambda request, answer: None
        self.seen = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    @property
    def bytes_sent(self):
        return sum(each.size for each in self.seen)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        answer = self._forward() if self.server.upstream else self.serve_file()
        self.server.seen.append(Seen(self.path, dict(self.headers), len(answer.body)))
        self.server.fault(self, answer)
        self.send_response_only(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body[: answer.sent])
        self.close_connection = answer.sent is not None or "Content-Length" not in answer.headers

    do_HEAD = do_GET

    def _forward(self):
        connection = http.client.HTTPConnection(urlsplit(self.server.upstream).netloc, timeout=60)
        connection.request(self.command, self.path, headers=dict(self.headers))
        with connection.getresponse() as response:
            headers = [(k, v) for k, v in response.getheaders() if k != "Transfer-Encoding"]
            answer = Answer(response.status, headers, response.read())
        connection.close()
        return answer

    def serve_file(self):
        target = urlsplit(self.path).path
        path = self.server.folder / unquote(target).lstrip("/")
        if path.is_dir() and not target.endswith("/"):
            return Answer(301, {"Location": f"{target}/"})
        if path.is_dir():
            links = ["../", "?C=N;O=D", *(quote(p.name) + "/" * p.is_dir() for p in path.iterdir())]
            page = "".join(f'<a href="{link}">x</a>' for link in links)
            return Answer(200, {"Content-Type": "text/html"}, page.encode())
        if not path.is_file():
            return Answer(404)
        data, headers = path.read_bytes(), {"ETag": f'"{path.stat().st_mtime_ns}"'}
        if not (self.server.takes_ranges and "Range" in self.headers):
            return Answer(200, headers, data)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(data):
            return Answer(416, headers | {"Content-Range": f"bytes */{len(data)}"})
        headers["Content-Range"] = f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}"
        return Answer(206, headers, data[first : last + 1])

    def log_message(self, *arguments):
        pass
