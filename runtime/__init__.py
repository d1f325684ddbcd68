"""Arrays, launches, devices and windows. Internal."""
