"""A stand-in for the Hugging Face Hub and its storage, with the Hub's kind of rate limit."""

import hashlib
import json
import math
import threading
import time
from collections import Counter
from urllib.parse import quote, unquote, urlsplit

from remote.server import Answer, Server

REPO = "datasets/some/set"
TOKEN = "hf_dummy"


def _git_hash(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


def _is_large(path):
    return path.suffix not in (".txt", ".csv", ".jsonl")


class Hub:
    """Serves a folder as a private dataset. Large files redirect to signed storage addresses."""

    def __init__(self, folder, limit=math.inf, window=1.0):
        self.folder, self.limit, self.window = folder, limit, window
        self.requests = Counter()  # by kind
        self.signature = 0  # a new one makes all addresses expire
        self.api, self.storage = Server(folder), Server(folder)
        self.api.fault, self.storage.fault = self._answer, self._check_signature
        self.options = {"endpoint": self.api.url, "token": TOKEN}
        self._lock, self._window_end, self._used = threading.Lock(), 0, 0

    def close(self):
        self.api.server_close()
        self.storage.server_close()

    def _query(self):
        return f"Policy=a%2Fb%3D%7E~&Signature={self.signature}"

    def _check_signature(self, request, answer):
        if urlsplit(request.path).query != self._query() or "Authorization" in request.headers:
            answer.fail(403)

    def _answer(self, request, answer):
        with self._lock:
            if (now := time.monotonic()) > self._window_end:
                self._window_end, self._used = now + self.window, 0
            self._used += 1
            if self._used > self.limit:
                self.requests["refused"] += 1
                header = f'"resolvers";r=0;t={int(self._window_end - now)}'
                return answer.__init__(429, {"RateLimit": header})
            target = unquote(urlsplit(request.path).path)
            self.requests["api" if target.startswith("/api/") else "resolve"] += 1
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            found = Answer(401, {"X-Error-Code": "RepoNotFound"})
        elif target.startswith(f"/api/{REPO}/tree/main"):
            folder = self.folder / target.removeprefix(f"/api/{REPO}/tree/main").lstrip("/")
            found = self._tree(folder, "recursive=true" in request.path.lower())
        elif target.startswith(f"/api/{REPO}"):
            found = Answer(200, body=json.dumps({"id": "some/set", "sha": "0" * 40}).encode())
        else:
            found = self._resolve(request, target.removeprefix(f"/{REPO}/resolve/main/"))
        return vars(answer).update(vars(found))

    def _tree(self, folder, recursive):
        if not folder.is_dir():
            return Answer(404, {"X-Error-Code": "EntryNotFound"})
        entries = []
        for path in folder.rglob("*") if recursive else folder.iterdir():
            entry = {"type": "directory", "path": str(path.relative_to(self.folder)), "oid": "0"}
            if path.is_file():
                data = path.read_bytes()
                entry |= {"type": "file", "size": len(data), "oid": _git_hash(data)}
                if _is_large(path):
                    sha = hashlib.sha256(data).hexdigest()
                    entry["oid"] = _git_hash(sha.encode())  # of the pointer
                    entry["lfs"] = {"oid": sha, "size": len(data), "pointerSize": 130}
            entries.append(entry)
        return Answer(200, body=json.dumps(entries).encode())

    def _resolve(self, request, name):
        if not (path := self.folder / name).is_file():
            return Answer(404, {"X-Error-Code": "EntryNotFound"})
        data = path.read_bytes()
        if _is_large(path):
            location = f"{self.storage.url}/{quote(name)}?{self._query()}"
            sha = hashlib.sha256(data).hexdigest()
            return Answer(302, {"Location": location, "X-Linked-ETag": f'"{sha}"'})
        request.path = f"/{quote(name)}"
        found = request.serve_file()
        found.headers["ETag"] = f'"{_git_hash(data)}"'
        return found
