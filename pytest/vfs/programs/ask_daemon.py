"""ask_daemon.py SOCKET KEY: asks a mount's socket for the bytes that the source has under a key, as
no library would, or with an empty key for the mount's status. It prints those, or the error."""

import errno
import sys

import zmq
from messages import LOOKUP, READ_BYTES, STATUS, ask, request

with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
    dealer.connect(f"ipc://{sys.argv[1]}")
    key = sys.argv[2].encode()
    version = ask(dealer, request(LOOKUP, key)).object
    reply = ask(dealer, request(READ_BYTES if key else STATUS, key, object=version, length=99))
    print(errno.errorcode[-reply.error] if reply.error else reply.body.decode())
