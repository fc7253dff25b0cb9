"""Runs PyTorch out of memory: `exhaust` truly, `fragment` with room to spare."""
import sys

import torch

GIB = 1 << 30


def take(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


if sys.argv[1] == "exhaust":
    blocks = []
    while True:
        blocks.append(take(4 * GIB))

large = int(0.6 * torch.cuda.mem_get_info()[0])
take(large)
small = take(GIB)  # settles in the freed block, which then can be neither reused nor given back
again = take(large)
print("ok")
