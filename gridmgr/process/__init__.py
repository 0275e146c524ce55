"""The daemon's processes: the top one in `root`, the core with its `pool`, and the workers."""
