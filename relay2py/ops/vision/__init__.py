"""Operators of object detection: anchors, regions and suppression."""
