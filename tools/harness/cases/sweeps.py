"""The sweeps over sizes and ranks."""

from ..sweep import reductions, transports
from ..sweep.plan import Sweep

# Each power of two while a size costs only its budget, and then every other one.
SIZES = [1 << power for power in (*range(3, 23), 24, 26, 28, 30)]
FEW_SIZES = [8**power for power in range(1, 11)]

TRIPS = transports.contenders()
STREAMS = transports.contenders("--stream")

SWEEPS = [
    Sweep("trip-pair", "A message and its receipt on one link", "pair", TRIPS, SIZES),
    Sweep("trip-ecmp", "A message and its receipt on four links", "ecmp", TRIPS, SIZES),
    Sweep("stream-pair", "A stream of messages on one link", "pair", STREAMS, SIZES,
          shows_rate=True),
    Sweep("stream-ecmp", "A stream of messages on four links", "ecmp", STREAMS, SIZES,
          shows_rate=True),
    Sweep("reduce-pair", "AllReduce of 2 ranks on one link", "pair", reductions.ON_CPU, SIZES),
    Sweep("reduce-ecmp", "AllReduce of 2 ranks on four links", "ecmp", reductions.ON_CPU, SIZES),
    Sweep("reduce-ranks", "AllReduce of 2 to 16 ranks on four links", "ecmp", reductions.ON_CPU,
          [1 << 10, 1 << 18, 1 << 24], ranks=(2, 4, 8, 16)),
    Sweep("reduce-gpu", "AllReduce of GPU buffers on four fast links", "ecmp-gpu",
          reductions.ON_GPU, FEW_SIZES, needs_gpu=True),
]  # fmt: skip
