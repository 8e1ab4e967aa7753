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
