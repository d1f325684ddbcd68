"""Passes that give a task's iterations to a device's threads."""
