"""Runs a command where there is only the loopback interface, as MPI and gloo listen on all.

It needs Linux with user namespaces. This Python's own programs come first on the PATH.
"""

import fcntl
import os
import socket
import struct
import sys

SET_FLAGS, UP = 0x8914, 1

if sys.argv[1] != "--inside":
    inside = [sys.executable, __file__, "--inside", *sys.argv[1:]]
    os.execvp("unshare", ["unshare", "--map-root-user", "--net", *inside])
with socket.socket() as control:
    fcntl.ioctl(control, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
os.execvp(sys.argv[2], sys.argv[2:])
