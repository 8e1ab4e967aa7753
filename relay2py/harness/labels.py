"""One name for each value of a program, and the other names by which a user may ask for it.

A value's key is its label in the file (`%7`, `%name`). Where several have one label, those outside
`@main` become `@f/%7`, and any that still clash add their line. A value that the file does not
name is called by its operator and line: `divide@6`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.ir import walk
from relay2py.passes.regions import lift_regions

_STEP_NAMES = {ir.Apply: "call", ir.Function: "fn", ir.RefNew: "ref", ir.Var: "value"}


def op_of(binding: ir.Binding) -> str:
    """The operator as the source has it, or a word for a step that is no operator."""
    value = binding.value
    if isinstance(value, ir.Call):
        return binding.origin.op or value.op
    if isinstance(value, ir.Apply) and isinstance(value.callee, ir.Global):
        return value.callee.name
    return _STEP_NAMES.get(type(value)) or type(value).__name__.lower()


def describe(origin: ir.Origin) -> str:
    """Such as `%7 (nn.dense)`."""
    return f"{origin.label} ({origin.op})" if origin.op else origin.label


def with_keys(module: ir.Module) -> ir.Module:
    """The module with each binding's key as its label. Passes carry labels into kernels."""
    owned = [(n, b) for n, f in module.functions.items() for b in walk.all_bindings(f.body)]
    labels = Counter(binding.origin.label for _, binding in owned)
    wanted = [_wanted_key(name, b, module.source, labels) for name, b in owned]
    counts, seen = Counter(wanted), Counter[str]()
    keys = {}
    for key, (_, binding) in zip(wanted, owned):
        origin = binding.origin
        if counts[key] > 1 and origin.line:
            key += f"@{origin.line}" if origin.label else f":{origin.column}"
        seen[key] += 1
        keys[binding] = key if seen[key] == 1 else f"{key}~{seen[key]}"

    def visit(block: ir.Block) -> ir.Block:
        bindings = [
            ir.Binding(
                b.var,
                walk.map_blocks(b.value, visit),
                replace(b.origin, label=keys[b], op=op_of(b), partial=False),
            )
            for b in block.bindings
        ]
        return ir.Block(tuple(bindings), block.result)

    with deep_recursion():
        return walk.map_bodies(module, visit)


def _wanted_key(
    function: str, binding: ir.Binding, source: ir.Source | None, labels: Counter[str]
) -> str:
    origin = binding.origin
    if origin.label:
        plain = labels[origin.label] == 1 or function == "main"
        return origin.label if plain else f"@{function}/{origin.label}"
    placed = origin.line and origin.source is source
    return f"{op_of(binding)}@{origin.line if placed else function}"


class Names:
    """What can be asked for in a module that has its keys."""

    def __init__(self, module: ir.Module) -> None:
        self.origins: dict[ir.Var, ir.Origin] = {}
        self._exact: dict[str, ir.Var] = {}
        self._loose: dict[str, dict[str, ir.Var]] = defaultdict(dict)
        spans = {}
        for name, function in module.functions.items():
            inputs = list(function.params)
            for binding in walk.all_bindings(function.body):
                var, origin = binding.var, binding.origin
                self.origins[var], self._exact[origin.label] = origin, var
                for alias in filter(None, (var.name, var.origin.label.removeprefix("%"))):
                    self._loose[f"%{alias}"][origin.label] = var
                if origin.span:
                    spans[origin.span] = var  # A layer's value is the last with its name.
                inputs += _inputs_of(binding.value)
            for var in inputs:
                self._add_input(name, var)
        self._exact = {**spans, **self._exact}

    def _add_input(self, function: str, var: ir.Var) -> None:
        label = f"%{var.name}"
        key = label if function == "main" else f"@{function}/{label}"
        while key in self._exact:
            key += "'"
        self._exact[key] = self._loose[label][key] = var
        self.origins[var] = replace(var.origin, label=key, op="parameter")

    def find(self, name: str) -> dict[str, ir.Var]:
        """The values that `name` stands for, by the key under which each is stored."""
        for spelling in (name, f"%{name}"):
            if spelling in self._exact:
                return {name: self._exact[spelling]}
            if found := self._loose.get(spelling):
                return found if len(found) > 1 else dict.fromkeys([name], *found.values())
        return {}

    def require(self, name: str) -> dict[str, ir.Var]:
        if found := self.find(name):
            return found
        hint = ir.nearest(name, self._exact) or "--save-all stores every value under its key"
        raise ir.RelayError(f"the program has no value {name}", code="argument", hint=hint)


def _inputs_of(value: ir.Value) -> list[ir.Var]:
    if isinstance(value, ir.Match):
        return [var for clause in value.clauses for var in walk.pattern_vars(clause.pattern)]
    return list(value.params) if isinstance(value, ir.Function) else []


def find_entry(module: ir.Module, entry: str) -> tuple[ir.Module, str]:
    """The global that `entry` names, by its own name or its `global_symbol`.

    A region that is a local function in the source becomes a global of the module returned.
    """
    entry = entry.removeprefix("@")
    if entry in module.functions:
        return module, entry
    with deep_recursion():
        module = lift_regions(module)
    names = {str(f.attrs.get("global_symbol", name)): name for name, f in module.functions.items()}
    names.update({name: name for name in module.functions})
    if entry not in names:
        hint = ir.nearest(entry, names) or f"--entry takes {', '.join(list(names)[:20])}"
        raise ir.RelayError(f"the program has no function @{entry}", code="argument", hint=hint)
    return module, names[entry]
