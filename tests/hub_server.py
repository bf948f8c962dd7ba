"""A stand-in for the Hugging Face Hub on loopback: enough of its API to create, commit and read."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "a" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.created, self.files = {}, {}
        self.paid = True


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        _, _, kind, *rest = urlparse(self.path).path.split("/")
        if kind == "repos":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            if request.get("type") == "space" and not (self.server.paid or "hardware" in request):
                return self.answer({"error": "This needs a PRO subscription."}, 402)
            self.server.created.setdefault(name, request)
            prefix = "spaces/" if request.get("type") == "space" else ""
            self.answer({"url": f"{self.server.url}/{prefix}{name}"})
        elif kind == "validate-yaml":
            self.answer({})
        elif rest[2] == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            self.answer(
                {"files": [{"path": f["path"], **modes} for f in json.loads(body)["files"]]}
            )
        else:
            name = "/".join(rest[:2])
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    content = base64.b64decode(line["value"]["content"])
                    self.server.files.setdefault(name, {})[line["value"]["path"]] = content
            self.answer(
                {"commitUrl": f"{self.server.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT}
            )

    def do_GET(self):
        parts = unquote(urlparse(self.path).path).split("/")[1:]
        if parts[0] == "api":
            name = "/".join(parts[2:4])
            if parts[1] == "spaces" and name not in self.server.created:
                return self.answer(b"", 404, X_Error_Code="RepoNotFound")
            files = self.server.files.get(name, {})
            if "tree" in parts:
                listed = files.items() if len(parts) == 6 else []
                return self.answer(
                    [{"type": "file", "path": k, "size": len(v), "oid": "0"} for k, v in listed]
                )
            return self.answer(
                {"id": name, "sha": COMMIT, "siblings": [{"rfilename": k} for k in files]}
            )
        content = self.server.files.get("/".join(parts[:2]), {}).get("/".join(parts[4:]))
        if content is None:
            return self.answer(b"", 404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        self.answer(content, ETag=f'"{hashlib.sha1(content).hexdigest()}"', X_Repo_Commit=COMMIT)

    do_HEAD = do_GET
