"""The trace in progress: its open branches and loops, and its limits."""
