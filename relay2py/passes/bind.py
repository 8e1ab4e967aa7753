"""Put weights into a program: `def @main(%x, %w) { add(%x, %w) }` loses `%w` to a constant.

This runs before type checking, so a parameter may have no type yet. A tensor is bound only by
its name, never because its shape fits.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

import numpy as np

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.ir import walk
from relay2py.passes.absent import absent_as_inputs, find_absent, natural_order, random_tensor
from relay2py.readers.text.references import SAVE_WHOLE
from relay2py.weights import WeightsFile

Slot: TypeAlias = ir.Var | ir.Absent  # What a tensor can be bound to.
MissingConstants: TypeAlias = Literal["error", "inputs", "random"]

MAX_LISTED = 8
_ALTERNATIVES = """.
  Or give the constants in --params under these names, or pass --missing-constants inputs
  (they become parameters) or --missing-constants random (the results mean nothing)."""


def bind_params(
    module: ir.Module,
    params: Mapping[str, np.ndarray] | None,
    *,
    bind: Mapping[str, str] = MappingProxyType({}),
    missing_constants: MissingConstants = "error",
    entry: str = "main",
    seed: int = 0,
) -> tuple[ir.Module, list[str]]:
    """The module with its weights as constants and none absent, and warnings for its docstring.

    `bind` maps the name of a parameter to the key of its tensor, where the two differ.
    """
    if missing_constants not in ("error", "inputs", "random"):
        message = f"missing constants can be error, inputs or random, not {missing_constants!r}"
        raise ir.RelayError(message, code="argument")
    with deep_recursion():
        absent = find_absent(module)
        function = module.functions.get(entry)
        slots: list[Slot] = [*(function.params if function else ()), *absent.values()]
        sources: list[Any] = [params or {}, module.params]
        tensors = ChainMap[str, Any](*sources)
        keys = _match_names(slots, tensors, bind)
        _report_unused(module, params, keys, entry, slots)
        constants = _load(keys, tensors)
        missing = {name: slot for name, slot in absent.items() if slot not in keys}
        warnings = []
        if missing and missing_constants == "error":
            raise _absent_error(list(missing.values()))
        if missing and missing_constants == "random":
            constants |= _fill(list(missing.values()), seed)
            warnings.append(
                f"{_count(len(missing), 'constant')} absent from the source, and filled with "
                f"random values (seed {seed}): the results mean nothing."
            )
            ir.warn(warnings[-1])
        module = _substitute(module, constants, entry)
        if missing and missing_constants == "inputs":
            module = absent_as_inputs(module, missing)
    return replace(module, params={}), warnings


def _as_printed(name: str) -> str:
    """TVM's printer puts a `v` before a name that does not start with a letter."""
    return name if name[:1].isascii() and name[:1].isalpha() else f"v{name}"


def _spell(slot: Slot) -> str:
    return slot.name if isinstance(slot, ir.Absent) else f"%{slot.name}"


def _list(names: Iterable[str], separator: str = ", ") -> str:
    names = list(names)
    rest = [f"and {len(names) - MAX_LISTED} more"] if len(names) > MAX_LISTED else []
    return separator.join(names[:MAX_LISTED] + rest)


def _count(number: int, noun: str) -> str:
    return f"1 {noun} is" if number == 1 else f"{number} {noun}s are"


def _match_names(
    slots: list[Slot], tensors: Mapping[str, Any], bind: Mapping[str, str]
) -> dict[Slot, str]:
    """The key of each slot that has a tensor."""
    names = {slot.name for slot in slots}
    printed_names = {_as_printed(name): name for name in names}
    chosen = {printed_names.get(_as_printed(str(key))): key for key in tensors if key not in names}
    chosen |= {key: key for key in tensors if key in names}
    for given, key in bind.items():
        name = given.removeprefix("%")
        name = name if name in names else printed_names.get(_as_printed(name), name)
        if name not in names:
            message = f"--bind {given}={key}: the program has no parameter {given}"
            raise ir.RelayError(message, code="params", hint=ir.nearest(name, names))
        if key not in tensors:
            message = f"--bind {given}={key}: the weights have no tensor {key}"
            raise ir.RelayError(message, code="params", hint=ir.nearest(key, tensors))
        chosen[name] = key
    return {slot: chosen[slot.name] for slot in slots if slot.name in chosen}


def _to_array(key: str, tensor: Any) -> np.ndarray:
    array = np.asarray(tensor.numpy() if hasattr(tensor, "numpy") else tensor)
    if array.dtype.name not in ir.DTYPES:
        message = f"the tensor {key} has the type {array.dtype}, which is not supported"
        raise ir.RelayError(message, code="params")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _fits(slot: Slot, constant: ir.Constant) -> bool:
    return isinstance(slot.type, ir.Unknown | ir.TypeParam) or constant.type.matches(slot.type)


def _load(keys: dict[Slot, str], tensors: Mapping[str, Any]) -> dict[Slot, ir.Constant]:
    arrays = {key: _to_array(key, tensors[key]) for key in dict.fromkeys(keys.values())}
    constants = {slot: ir.Constant(arrays[key], slot.name) for slot, key in keys.items()}
    wrong = [slot for slot, constant in constants.items() if not _fits(slot, constant)]
    if wrong:
        faults = [
            f"{_spell(slot)} must be {slot.type}, but the tensor {keys[slot]} is "
            f"{constants[slot].type}"
            for slot in wrong
        ]
        message = f"the weights do not fit the program: {_list(faults, '; ')}"
        raise ir.RelayError(message, wrong[0].origin, code="params")
    return constants


def _report_unused(
    module: ir.Module,
    params: Mapping[str, Any] | None,
    keys: dict[Slot, str],
    entry: str,
    slots: list[Slot],
) -> None:
    used = set(keys.values())
    function = module.functions.get(entry)
    free = [p for p in _by_first_use(function) if p not in keys] if function else []
    extra = [key for key in params or () if key not in used]
    is_file = isinstance(params, WeightsFile)
    if params is not None and len(extra) == len(params) and (extra or is_file):
        found = f"their tensors are {_list(map(str, extra))}" if extra else "they hold no tensors"
        takes = _list(map(_spell, slots)) or "no parameters"
        wanted = f"@{entry} takes {takes}" if function else f"there is no @{entry}"
        where = f" in {params.path}" if isinstance(params, WeightsFile) else ""
        message = f"the weights{where} bind nothing: {found}, and {wanted}"
        hint = _proposal(free, extra, params) or "--bind NAME=KEY binds across different names"
        raise ir.RelayError(message, code="params", hint=hint)
    if extra:
        count = _count(len(extra), "tensor")
        ir.warn(f"{count} in the weights but not used: {_list(map(str, extra))}", kind="note")
    renamed = [key for key in module.params if key not in used and key not in (params or ())]
    if renamed:
        ir.warn(
            f"{_count(len(renamed), 'tensor')} in the archive under no parameter's name, and not "
            f"bound: {_list(natural_order(renamed))}. The parameters stay inputs",
            kind="note",
            hint=_proposal(free, renamed, module.params),
        )


def _by_first_use(function: ir.Function) -> list[ir.Var]:
    """The order in which `relay.build` numbers the weights that it renames."""
    params = set(function.params)
    return [var for var in walk.free_vars(function.body) if var in params]


def _proposal(free: list[ir.Var], keys: list[str], tensors: Mapping[str, Any]) -> str:
    """Options that pair parameters with tensors of their type, each taken in order."""
    candidates: dict[ir.Type, list[str]] = {}
    for key in reversed(natural_order(map(str, keys))):
        try:
            type_ = ir.Constant(_to_array(key, tensors[key])).type
        except (ir.RelayError, KeyError):
            continue  # An unreadable tensor is left out of the hint.
        candidates.setdefault(type_, []).append(key)
    pairs = [f"--bind {p.name}={candidates[p.type].pop()}" for p in free if candidates.get(p.type)]
    if not pairs:
        return ""
    return (
        "these fit by type and order, but a build may also have reordered or transformed its "
        f"weights, so check the results:\n  {' '.join(pairs)}"
    )


def _absent_error(missing: list[ir.Absent]) -> ir.RelayError:
    message = (
        f"{_count(len(missing), 'constant')} absent, as the text was printed without its "
        f"#[metadata] section: {_list(slot.name for slot in missing)}"
    )
    hint = SAVE_WHOLE + _ALTERNATIVES
    return ir.RelayError(message, missing[0].origin, code="absent-constant", hint=hint)


def _fill(missing: list[ir.Absent], seed: int) -> dict[Slot, ir.Constant]:
    rng = np.random.default_rng(seed)
    typed = {slot: slot.type for slot in missing if isinstance(slot.type, ir.TensorType)}
    untyped = [slot for slot in missing if slot not in typed]
    if untyped:
        message = (
            f"{_count(len(untyped), 'constant')} absent with no `ty=` comment, so there is no "
            f"shape to fill: {_list(slot.name for slot in untyped)}"
        )
        hint = "print the module after relay.transform.InferType(), or " + SAVE_WHOLE
        raise ir.RelayError(message, untyped[0].origin, code="absent-constant", hint=hint)
    if vague := [slot for slot, type_ in typed.items() if not type_.is_static]:
        message = (
            f"{_count(len(vague), 'constant')} absent with a `?` in the `ty=` comment, so there is "
            f"no shape to fill: {_list(slot.name for slot in vague)}"
        )
        raise ir.RelayError(message, vague[0].origin, code="absent-constant", hint=SAVE_WHOLE)
    return {slot: ir.Constant(random_tensor(t, rng), slot.name) for slot, t in typed.items()}


def _substitute(module: ir.Module, constants: dict[Slot, ir.Constant], entry: str) -> ir.Module:
    if not constants:
        return module
    by_name = {slot.name: c for slot, c in constants.items() if isinstance(slot, ir.Absent)}

    def fill(atom: ir.Atom) -> ir.Atom:
        return by_name.get(atom.name, atom) if isinstance(atom, ir.Absent) else atom

    def bind(atom: ir.Atom) -> ir.Atom:
        return constants.get(atom, atom) if isinstance(atom, ir.Var) else atom

    if by_name:
        module = walk.map_bodies(module, lambda body: walk.substitute(body, fill))
    if len(by_name) == len(constants):
        return module
    module = _with_uncalled_entry(module, entry)
    function = module.functions[entry]
    params = tuple(param for param in function.params if param not in constants)
    function = replace(function, params=params, body=walk.substitute(function.body, bind))
    return replace(module, functions={**module.functions, entry: function})


def _with_uncalled_entry(module: ir.Module, entry: str) -> ir.Module:
    """Where the program itself calls the entry, move its body to a global that keeps all inputs."""
    atoms = walk.all_atoms(*walk.bodies(module))
    if not any(isinstance(atom, ir.Global) and atom.name == entry for atom in atoms):
        return module
    inner = f"{entry}_unbound"
    while inner in module.functions:
        inner += "_"

    def redirect(atom: ir.Atom) -> ir.Atom:
        if isinstance(atom, ir.Global) and atom.name == entry:
            return replace(atom, name=inner)
        return atom

    module = walk.map_bodies(module, lambda body: walk.substitute(body, redirect))
    outer = module.functions[entry]
    copies: dict[ir.Atom, ir.Var] = {param: replace(param) for param in outer.params}
    body = walk.substitute(outer.body, lambda atom: copies.get(atom, atom))
    moved = replace(outer, params=tuple(copies.values()), body=body)
    result = ir.Var("")
    call = ir.Binding(result, ir.Apply(ir.Global(inner), outer.params), outer.origin)
    wrapper = replace(outer, body=ir.Block((call,), result))
    return replace(module, functions={**module.functions, entry: wrapper, inner: moved})
