"""A TCP proxy on loopback that now and then hangs up instead of passing a reply on.

It can also stand for a slow link.
"""

import contextlib
import math
import random
import select
import socket
import socketserver
import threading
import time


class LossyProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(
        self, upstream_port: int, loss: float, seed: int, bytes_a_second: float = math.inf
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = self.server_address[1]
        self.upstream_port, self.loss, self.random = upstream_port, loss, random.Random(seed)
        self.bytes_a_second = bytes_a_second
        self.dropped = 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: LossyProxy

    def handle(self) -> None:
        proxy, caller = self.server, self.request
        address = ("127.0.0.1", proxy.upstream_port)
        with contextlib.suppress(OSError), socket.create_connection(address) as upstream:
            for end in (caller, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([caller, upstream], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is upstream and proxy.random.random() < proxy.loss:
                    proxy.dropped += 1
                    return
                time.sleep(len(data) / proxy.bytes_a_second)
                (caller if source is upstream else upstream).sendall(data)
