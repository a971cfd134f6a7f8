"""Each rank saves its part of one checkpoint, and then loads the part of the next rank.

    torchrun ... sharded_checkpoint.py CHECKPOINT_DIRECTORY

It uses torch.distributed.checkpoint, and knows nothing of accel.
"""

import sys

import torch
from torch import distributed
from torch.distributed import checkpoint

distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
checkpoint.save({f"part{rank}": torch.full([1 << 20], rank)}, checkpoint_id=sys.argv[1])
distributed.barrier()

other = (rank + 1) % ranks
state = {f"part{other}": torch.full([1 << 20], -1)}
checkpoint.load(state, checkpoint_id=sys.argv[1])
print(f"rank {rank} loaded the values {state[f'part{other}'].unique().tolist()}")
distributed.destroy_process_group()
