"""Quantised operators, which expand to integer arithmetic as TVM 0.19 did it."""
