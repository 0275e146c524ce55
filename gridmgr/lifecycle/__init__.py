"""The one state machine that every job follows. Pure: no I/O, clock or randomness."""
