"""A TCP relay on loopback to one fixed port. It counts bytes, and can lag, fall silent or act as a proxy."""

import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay, near = self.server, self.request
        if relay.is_proxy:
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                if not (byte := near.recv(1)):
                    return
                head += byte
            relay.requests.append(head.decode())
            near.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.target_port)) as far:
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    if not relay.is_silent:
                        relay.carried_bytes += len(data)
                        time.sleep(len(data) / relay.bytes_per_s)
                        (far if source is near else near).sendall(data)


@contextmanager
def relay_to(port, is_proxy=False):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as relay:
        relay.daemon_threads, relay.target_port, relay.is_proxy = True, port, is_proxy
        relay.is_silent, relay.carried_bytes, relay.requests = False, 0, []
        relay.bytes_per_s = float("inf")
        relay.address = f"127.0.0.1:{relay.server_address[1]}"
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
