"""From a call in Python to dispatches on the device."""
