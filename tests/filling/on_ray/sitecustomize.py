"""Every Python process of the tests' cluster notes the hosts it asks for, and stays on loopback."""

import os
import sys

_LOOPBACK = "127.0.0.1", "::1", "localhost"
_LOG = os.environ["PIXFEED_TEST_HOSTS"]


def _watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        host = os.fsdecode(arguments[0])
    else:
        return
    with open(_LOG, "a") as log:
        print(host, file=log)
    if host not in _LOOPBACK:
        raise PermissionError(f"The tests stay on loopback, but {host} was asked for.")


sys.addaudithook(_watch)
