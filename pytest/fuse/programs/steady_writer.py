"""steady_writer.py DIR: makes calls that fail or show if they are made twice, until its input ends.
It prints the number of its rounds."""

import os
import select
import sys
from pathlib import Path

top = Path(sys.argv[1])
top.mkdir()
log = os.open(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
rounds = 0
while not select.select([sys.stdin], [], [], 0)[0]:
    (top / "scratch").mkdir()
    with (top / "scratch/new").open("x") as file:
        file.write(str(rounds))
    (top / "scratch/new").rename(top / str(rounds))
    (top / "scratch").rmdir()
    os.write(log, f"{rounds}\n".encode())
    rounds += 1
os.close(log)
print(rounds)
