"""What passes can find out about the IR without changing it."""
