"""The `image.*` operators, and upsampling."""
