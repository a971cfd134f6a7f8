"""The requests and replies of ipc/message.h, for tests that speak to a mount's socket."""

import struct
from collections import namedtuple

MAGIC, VERSION = 0x6C636361, 4
LOOKUP, OPEN, LIST, READ, READ_BYTES, MAP, HINT, COPY, STATUS, PLAN = range(1, 11)
DONE, FAILED, WORKING = 1, 2, 3
REQUEST = struct.Struct("=4I8Q")
REPLY = struct.Struct("=4I2Qq2QqI28xQ")
Reply = namedtuple(
    "Reply", "magic version kind flags id index error size object mtime_ns type progress body"
)


def request(op, key, *, magic=MAGIC, version=VERSION, id=7, object=0, offset=0, length=0, total=0):
    return REQUEST.pack(magic, version, op, 0, id, 0, object, offset, length, 0, total, 0) + key


def ask(dealer, message):
    """The last reply to a request; replies to other requests are passed over."""
    dealer.send(message)
    while True:
        frame = dealer.recv()
        reply = Reply(*REPLY.unpack_from(frame), frame[REPLY.size :])
        if reply.kind != WORKING and reply.id == REQUEST.unpack_from(message)[4]:
            return reply
