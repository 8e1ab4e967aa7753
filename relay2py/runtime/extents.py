"""The arithmetic of shapes that Python's operators do not have."""


def broadcast(a: int, b: int) -> int:
    return b if a == 1 else a


def divide(a: int, b: int) -> int:
    return a // b if b else 0
