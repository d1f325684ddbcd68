"""`@ti.program`: Python that calls kernels, traced into steps that the host or the device runs without Python's help.

Whatever the steps cannot do, they *leave*: they put the variables back, and Python goes on from that statement.
"""
