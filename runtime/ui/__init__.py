"""Windows and drawing."""
