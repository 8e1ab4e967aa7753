import gc
import sys

import pytest
from support import compile_text

from relay2py import RelayError

LISTS = """
def @upto(%n: int32) -> List[int32] {
  if (equal(%n, 0)) { Nil } else { Cons(%n, @upto(subtract(%n, 1))) }
}
def @count(%xs: List[int32]) -> int32 {
  match (%xs) { Nil => 0, Cons(_, %rest) => add(@count(%rest), 1) }
}
def @forever(%xs: List[int32]) -> List[int32] { Cons(1, @forever(%xs)) }
def @down(%n: int32) -> int32 { if (equal(%n, 0)) { 7 } else { @down(subtract(%n, 1)) } }
"""


def test_a_long_list_is_built_passed_back_and_freed():
    module, limit = compile_text(LISTS), sys.getrecursionlimit()
    items = module.upto(100_000)
    assert module.count(items).numpy() == 100_000
    del items
    gc.collect()
    assert sys.getrecursionlimit() == limit


def test_a_tail_call_needs_no_stack():
    module = compile_text(LISTS)
    module.warm_up()
    start = module.program.constant(5 * sys.getrecursionlimit(), "int32")
    assert module.down.unchecked(start).numpy() == 7


def test_a_tail_call_with_a_free_extent_needs_no_stack():
    module = compile_text("""
        def @grow(%n: int32, %x: Tensor[(?), int32]) -> (Tensor[(?), int32], int32) {
          if (equal(%n, 0)) { (%x, %n) } else {
            @grow(subtract(%n, 1), concatenate((%x, expand_dims(%n, axis=0))))
          }
        }""")
    module.warm_up()
    count, constant = 2 * sys.getrecursionlimit(), module.program.constant
    grown, _ = module.grow.unchecked(constant(count, "int32"), constant([-1], "int32"))
    assert grown.numpy().tolist() == [-1, *range(count, 0, -1)]


def test_runaway_recursion_is_an_error():
    module = compile_text(LISTS)
    with pytest.raises(RelayError, match="recursion"):
        module.forever(module.Nil())
    assert module.down(3).numpy() == 7
