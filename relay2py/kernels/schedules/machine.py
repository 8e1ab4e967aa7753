"""The constants of the cost models: round figures that suit most recent cores."""

L1_BYTES = 32 * 1024
L2_BYTES = 512 * 1024
LINE_BYTES = 64

FMA_PORTS = 2
FMA_LATENCY = 5  # In cycles: a step of a reduction takes this long, however small its tile.
LOAD_PORTS = 2
# What a step loses to each load, in cycles. A panel's vectors come from further away.
BROADCAST_CYCLES = 0.03
PANEL_CYCLES = 0.12

MAX_HEIGHT = 10  # Each row of a tile may need a general register for its address.
MAX_VECTORS = 8
OFFERED_TILES = 4
TOLERATED_OVERLAP = 0.03  # The share of rows that may be computed twice, to keep the code small.
ASSUMED_EXTENT = 192  # For weighing a symbolic extent. Most tiles divide it.

# Convolutions. Where there are several values, tuning tries them, and the first is the default.
WORD_BYTES = 4
LINE_WORDS = LINE_BYTES // WORD_BYTES
L3_BYTES = 16 << 20
MEMORY_BYTES_PER_CYCLE = 4  # For one core. A model's weights do not stay in cache between calls.
L3_BYTES_PER_CYCLE = 12
EXPOSED = (
    0.25  # The share of the shorter of fetching and multiplying that the longer fails to hide.
)
TILE_CYCLES = 20  # To start and to store a tile.
PACK_CYCLES = 1.5  # For each word of weights that are packed on every call.
WEIGHT_BLOCK_BYTES = (128 << 10, 256 << 10, 64 << 10, 16 << 10)
CONVOLUTION_TASKS = 32  # At least, where there are so many tiles.
UNROLLS = (4, 2, 3, 1)  # Steps of a reduction in one pass of its loop.

TRANSFORM_CYCLES = 3.5  # For each vector that Winograd transforms in or out, within L2.
L3_TRANSFORM_CYCLES = 5.5
OWN_SCRATCH_BYTES = L2_BYTES * 3 // 4  # For the transformed patches of one thread.
SHARED_SCRATCH_BYTES = L3_BYTES // 4  # For those of all threads together.
ASSUMED_THREADS = 4
ASSUMED_SIDE = 28  # Of an image whose size is symbolic.

MAX_RUN = 8  # Neighbouring windows of a depthwise convolution or a pool that share their loads.
MAX_UNROLLED_TAPS = 11
