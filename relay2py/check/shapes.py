"""Shape inference: each `?` becomes a symbol, and each operator one that has a compute.

    def @f(%x: Tensor[(?, 6), float32]) { dyn.reshape(%x, concatenate((shape_of(%x)[:1], [2, 3]))) }

becomes `reshape(%x, newshape=[n, 2, 3])`, after a binding that reads `n` from `%x`. Whatever a
type rule requires of symbols becomes a `Check`. Aliases and tuples stop being bindings, and
the body of a plain `Primitive` function takes the place of each call of it.

This knows more than Relay's typing did, so it can find a shape error in a branch that Relay
accepted, such as one guarded by a test of a shape. That branch raises only if it runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relay2py import ir
from relay2py.ir import dims, walk
from relay2py.ir.types import parts, tensors
from relay2py.ops import OPS
from relay2py.ops.qnn.options import DEFAULT_QNN, QnnOptions
from relay2py.typed.builder import Builder
from relay2py.typed.calls import blaming, result_type


def refine_shapes(module: ir.Module, qnn: QnnOptions = DEFAULT_QNN) -> ir.Module:
    try:
        return _refine(module, qnn, check_all_shapes=False)
    except _Narrowed:
        return _refine(module, qnn, check_all_shapes=True)


def _refine(module: ir.Module, qnn: QnnOptions, *, check_all_shapes: bool) -> ir.Module:
    called = {a.name for a in walk.all_atoms(*walk.bodies(module)) if isinstance(a, ir.Global)}
    functions = {}
    for name, function in module.functions.items():
        refiner = _Refiner(
            module,
            qnn,
            check_all_shapes=check_all_shapes,
            entry=name == "main" or name not in called,
        )
        functions[name] = refiner.function(function)
    return replace(module, functions=functions)


class _Narrowed(Exception):
    """A `?` inside a function, reference or constructor is used as a fixed extent.

    No check can stand at that use. So inference starts again, and checks the shape of each tensor
    that comes from a parameter, a call, a reference or a match.
    """


def _narrows(found: ir.Type, wanted: ir.Type) -> bool:
    if isinstance(found, ir.TensorType) and isinstance(wanted, ir.TensorType):
        pairs = zip(found.shape, wanted.shape)
        return any(isinstance(a, ir.Sym) and not isinstance(b, ir.Sym) for a, b in pairs)
    inner = list(zip(parts(found), parts(wanted)))
    if isinstance(found, ir.FuncType):
        inner[:-1] = [(b, a) for a, b in inner[:-1]]
    elif isinstance(found, ir.RefType | ir.DataType):  # Values may go in as well as out.
        inner += [(b, a) for a, b in inner]
    return True in [_narrows(a, b) for a, b in inner]


def _hides_narrowing(found: ir.Type, wanted: ir.Type) -> bool:
    if isinstance(found, ir.TupleType):
        return True in [_hides_narrowing(a, b) for a, b in zip(found.fields, parts(wanted))]
    return not isinstance(found, ir.TensorType) and found != wanted and _narrows(found, wanted)


def _fitted(found: ir.TensorType, wanted: ir.TensorType) -> tuple[ir.Dim, ...]:
    return tuple(a if isinstance(b, ir.Sym) else b for a, b in zip(found.shape, wanted.shape))


def _needs_fitting(found: ir.Type, wanted: ir.Type) -> bool:
    if isinstance(found, ir.TupleType):
        return True in [_needs_fitting(a, b) for a, b in zip(found.fields, parts(wanted))]
    if isinstance(found, ir.TensorType) and isinstance(wanted, ir.TensorType):
        return _fitted(found, wanted) != found.shape
    return False


def type_kernel(kernel: ir.Function) -> ir.Function:
    """Type the bindings of a kernel that was read from text. Its callers have done the checks."""
    typed: dict[ir.Atom, ir.Atom] = {}
    bindings = []
    for binding in kernel.body.bindings:
        value = walk.map_operands(binding.value, lambda atom: typed.get(atom, atom))
        if isinstance(value, ir.Call):
            types = tuple(arg.type for arg in value.args)
            with blaming(value.op, types, binding.origin):
                value = replace(value, attrs=OPS[value.op].normalise(value.attrs))
                type_ = result_type(OPS[value.op], types, value.attrs)
        elif isinstance(value, ir.Field):
            type_ = value.value.type.fields[value.index]  # type: ignore[union-attr]
        else:
            typed[binding.var] = value  # type: ignore[assignment]
            continue
        typed[binding.var] = var = ir.Var(binding.var.name, type_)
        bindings.append(ir.Binding(var, value, binding.origin))
    result = walk.map_atom(kernel.body.result, lambda atom: typed.get(atom, atom))
    return replace(kernel, body=ir.Block(tuple(bindings), result))


def _is_plain_primitive(function: ir.Function) -> bool:
    marks = function.attrs
    if not marks.get("Primitive") or marks.get("Compiler") or marks.get("Composite"):
        return False
    steps = [binding.value for binding in function.body.bindings]
    return not any(isinstance(step, ir.Apply) or walk.blocks(step) for step in steps)


class _Refiner:
    def __init__(
        self, module: ir.Module, qnn: QnnOptions, *, check_all_shapes: bool, entry: bool
    ) -> None:
        self.module, self.check_all_shapes, self.entry = module, check_all_shapes, entry
        self.builder = Builder(qnn=qnn)
        self.atoms: dict[ir.Atom, ir.Atom] = {}
        self.closures: dict[ir.Atom, ir.Function] = {}
        self.inlined = 0  # Calls of `Primitive` functions so far.

    def atom(self, atom: ir.Atom) -> ir.Atom:
        return self.atoms.get(atom, atom)

    def fresh(self, var: ir.Var) -> ir.Var:
        self.atoms[var] = new = replace(var, type=self.builder.named(var.type))
        return new

    def read_shapes(self, atom: ir.Atom) -> None:
        """Define the symbols in the type of a value that no operator made."""
        type_ = atom.type
        if not any(t.shape if self.check_all_shapes else not t.is_static for t in tensors(type_)):
            return
        if isinstance(type_, ir.TupleType):
            for index in range(len(type_.fields)):
                self.read_shapes(self.builder.field(atom, index))
        elif isinstance(type_, ir.TensorType):
            shape = type_.shape
            if self.check_all_shapes:
                shape = tuple(n if isinstance(n, ir.Sym) else self.builder.symbol() for n in shape)
            self.builder.add(ir.ReadDims(atom, shape, of_shape=True))
            self.require_shape(ir.TensorType(shape, type_.dtype), type_.shape, type_)

    def require_shape(
        self, found: ir.TensorType, shape: tuple[ir.Dim, ...], wanted: ir.Type
    ) -> None:
        if shape != found.shape:
            fits = dims.all_of(*map(dims.equal, found.shape, shape))
            self.builder.check(fits, f"{found} is used as {wanted}")  # type: ignore[arg-type]

    def coerce(self, atom: ir.Atom, wanted: ir.Type) -> ir.Atom:
        """Relay lets a `?` stand where an extent is declared. That is checked at run time."""
        found = atom.type
        if found == wanted:
            return atom
        if not self.check_all_shapes and _hides_narrowing(found, wanted):
            raise _Narrowed
        if isinstance(found, ir.TupleType) and isinstance(wanted, ir.TupleType):
            if not _needs_fitting(found, wanted):
                return atom
            fields = [self.builder.field(atom, index) for index in range(len(found.fields))]
            return ir.Tuple(tuple([self.coerce(f, w) for f, w in zip(fields, wanted.fields)]))
        if not (isinstance(found, ir.TensorType) and isinstance(wanted, ir.TensorType)):
            return atom
        shape = _fitted(found, wanted)
        if shape == found.shape:
            return atom
        self.require_shape(found, shape, wanted)
        return self.builder.add(ir.View(atom), ir.TensorType(shape, found.dtype))

    def function(self, function: ir.Function) -> ir.Function:
        params = tuple([self.fresh(param) for param in function.params])
        self.builder.origin = function.origin
        body = self.block(function.body, params, function.result)
        return replace(function, params=params, body=body)

    def block(self, block: ir.Block, entering: Sequence[ir.Var], wanted: ir.Type) -> ir.Block:
        origin, group = self.builder.origin, self.builder.fusion_group
        always_runs = self.entry and not self.builder.is_open
        self.builder.open()
        self.builder.origin = origin.step()
        for var in entering:
            self.read_shapes(var)
        try:
            result = self.inline(block)
        except ir.RelayError as error:
            # Only a rule's refusal can wait for run time. A bug of ours is `internal`.
            if always_runs or error.code != "op-type":
                raise
            self.builder.add(ir.Check(0, error.message))
            result, self.builder.fusion_group = ir.Tuple(()), group
        self.builder.origin = origin.step()
        block = self.builder.close(self.coerce(result, wanted))
        self.builder.origin = origin
        return block

    def inline(self, block: ir.Block) -> ir.Atom:
        builder = self.builder
        for binding in block.bindings:
            origin = binding.origin
            builder.origin, start = origin, len(builder.bindings)
            value = walk.map_operands(binding.value, self.atom)
            if isinstance(value, ir.Apply) and (primitive := self.primitive(value.callee)):
                result = self.inline_primitive(primitive, value.args)
                builder.origin, start = origin, len(builder.bindings)
                if (last := builder.binding_of(result)) and last.fusion_group == self.inlined:
                    builder.set_origin(last.var, origin.absorbing(last.origin))
            else:
                result = self.value(value, binding.var)
            self.atoms[binding.var] = result = self.coerce(result, binding.var.type)
            builder.claim(result, start)
        return walk.map_atom(block.result, self.atom)

    def primitive(self, callee: ir.Atom) -> ir.Function | None:
        is_global = isinstance(callee, ir.Global)
        found = self.module.functions[callee.name] if is_global else self.closures.get(callee)  # type: ignore[union-attr]
        return found if found and _is_plain_primitive(found) else None

    def inline_primitive(self, function: ir.Function, args: tuple[ir.Atom, ...]) -> ir.Atom:
        self.atoms.update((p, self.coerce(a, p.type)) for p, a in zip(function.params, args))
        self.builder.fusion_group = self.inlined = self.inlined + 1
        result = self.inline(function.body)
        self.builder.fusion_group = 0
        return result

    def value(self, value: ir.Value, var: ir.Var) -> ir.Atom:
        builder = self.builder
        match value:
            case ir.Call(op, args, attrs):
                with blaming(op, [arg.type for arg in args], builder.origin):
                    return builder.call(op, *args, **attrs)
            case ir.Field(whole, index) if isinstance(whole.type, ir.TupleType):
                return builder.field(whole, index)
            case ir.Function():
                self.closures[var] = value
                origin = builder.origin
                value, builder.origin = self.function(value), origin
                return builder.append(ir.Binding(var, value, origin))
            case ir.If(condition, then, otherwise):
                then = self.block(then, (), var.type)
                value = ir.If(condition, then, self.block(otherwise, (), var.type))
            case ir.Match(_, clauses):
                value = replace(value, clauses=tuple([self.clause(c, var.type) for c in clauses]))
            case ir.Apply(callee, args) if isinstance(callee.type, ir.FuncType):
                value = ir.Apply(callee, tuple(map(self.coerce, args, callee.type.params)))
            case ir.RefWrite(ref, content) if isinstance(ref.type, ir.RefType):
                value = ir.RefWrite(ref, self.coerce(content, ref.type.value))
            case ir.Var() | ir.Constant() | ir.Global() | ir.ConstructorRef() | ir.Tuple():
                return value
        result = builder.append(ir.Binding(self.fresh(var), value, builder.origin))
        self.read_shapes(result)
        return result

    def clause(self, clause: ir.Clause, wanted: ir.Type) -> ir.Clause:
        pattern = walk.map_pattern(clause.pattern, self.fresh)
        return ir.Clause(pattern, self.block(clause.body, walk.pattern_vars(pattern), wanted))
