"""A main loop as a script: its Python is followed without being run, and written down as steps that a host can take."""
