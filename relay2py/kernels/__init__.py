"""From a primitive function to machine code: lowering, schedules, JIT, disk cache, registry."""
