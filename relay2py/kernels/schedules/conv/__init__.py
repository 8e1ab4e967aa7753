"""Schedules of convolutions: direct, Winograd and depthwise, and the choice among them."""
