"""Running an edited program again from the top, in the same process, and carrying its state over.

Each run is noted at one moment, the first turn of its main loop. What differs from that when the run stops is what the
program did, as against what its source says. That alone is put back, at the same moment of the next run.
"""
