"""A file host on loopback that can misbehave as real ones do."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, name = self.server, self.path[1:]
        host.requests.append((name, self.headers.get("Range")))
        if name not in host.files:
            return self.send_error(404)
        content = host.files[name]
        tag = f'"{hash(content)}"'
        resumes = host.ranges and self.headers.get("Range") and self.headers.get("If-Range", tag) == tag
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        self.send_response(416 if start >= len(content) else 206 if resumes else 200)
        if resumes:
            span = f"{start}-{len(content) - 1}" if start < len(content) else "*"
            self.send_header("Content-Range", f"bytes {span}/{len(content)}")
        self.send_header("Content-Type", host.content_type)
        self.send_header("Content-Length", str(len(content[start:])))
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(content[start : host.cut_at])

    def log_message(self, *args):
        pass


@contextmanager
def serve(files, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as host:
        host.files, host.requests, host.ranges, host.cut_at = files, [], True, None
        host.content_type = "application/octet-stream"
        host.url = f"http{'s' if tls else ''}://127.0.0.1:{host.server_port}"
        host.socket = tls.wrap_socket(host.socket, server_side=True) if tls else host.socket
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()
