"""One global function, with its closures, as flat Python statements."""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import dataclass
from typing import Any

from relay2py import ir
from relay2py.emit import flow
from relay2py.emit import syntax as py
from relay2py.emit.comments import comment, origins_of
from relay2py.emit.extents import Extents, root_symbols
from relay2py.emit.names import Namespace, short_op, value_name
from relay2py.emit.scope import ModuleScope
from relay2py.ir import dims, walk

MAX_BRANCH_DEPTH = 8  # Deeper branches move into a function, where early returns keep them flat.
MAX_CLAUSES = 200  # Python's compiler recurses along a chain of `elif`s.


@dataclass(frozen=True)
class Return:
    """The result is returned. Where `loop` is set, a last call of `itself` starts again."""

    itself: ir.Var | str = ""
    loop: tuple[str, ...] | None = None


Destination = Return | str | None  # Or the variable that gets the result, or nowhere.


class FunctionEmitter:
    def __init__(self, scope: ModuleScope, function: ir.Function) -> None:
        self.scope = scope
        self.names = Namespace(scope.names)
        self.locals: dict[ir.Atom, str] = {}
        self.local_names: set[str] = set()
        self.factors: dict[dims.Factor, str] = {}
        self.extents = Extents(scope.runtime, self._factor)
        self.out: list[ast.stmt] = []
        self.in_loop = False
        self.uses: Counter[ir.Atom] = Counter(walk.all_atoms(function.body))
        bindings = list(walk.all_bindings(function.body))
        closures = [b.value for b in bindings if isinstance(b.value, ir.Function)]
        outlined = [b.value for b in bindings if _is_deep(b.value)]
        self.captured = {var for value in (*closures, *outlined) for var in walk.used_vars(value)}
        self.needed = set(root_symbols(flow.dimensions_used(b.value, b.var.type) for b in bindings))

    def define(self, name: str, function: ir.Function, itself: ir.Var | str) -> ast.FunctionDef:
        exact = isinstance(itself, str)
        params = [self._declare(p, p.name or "arg", exact=exact) for p in function.params]
        loops = flow.calls_itself_last(function.body, itself)
        outer, self.in_loop = self.in_loop, loops
        body = self.block(function.body, Return(itself, tuple(params) if loops else None))
        self.in_loop = outer
        if loops:
            body = body[:-1] if isinstance(body[-1], ast.Continue) else body
            body = [ast.While(py.literal(True), body or [ast.Pass()], [])]
        annotated = [(n, self.scope.annotation(p.type)) for n, p in zip(params, function.params)]
        marks = [self.scope.rt("recursive")] if function in self.scope.recursive else []
        return py.function(name, annotated, body, self.scope.annotation(function.result), marks)

    def _new(self, wanted: str, *, exact: bool = False) -> str:
        self.local_names.add(name := self.names.new(wanted, exact=exact))
        return name

    def _declare(self, var: ir.Var, wanted: str, *, exact: bool = False) -> str:
        self.locals[var] = self._new(wanted, exact=exact)
        return self.locals[var]

    def _name_for(self, binding: ir.Binding, fallback: str) -> str:
        return self._declare(binding.var, value_name(binding.var, binding.origin, fallback))

    def _factor(self, factor: dims.Factor) -> ast.expr:
        if factor not in self.factors:
            value = self.extents.definition(factor)
            self.factors[factor] = self._new("size")
            self.out.append(py.assign(self.factors[factor], value))
        return py.name(self.factors[factor])

    def atom(self, atom: ir.Atom) -> ast.expr:
        match atom:
            case ir.Tuple(fields):
                return py.literal(tuple([self.atom(field) for field in fields]))
            case ir.Constant():
                return self.scope.constant(atom)
            case ir.Global(name):
                return py.attribute(self.scope.functions[name], "unchecked")
            case ir.ConstructorRef(name):
                maker = py.name(self.scope.constructors[name])
                return maker if isinstance(atom.type, ir.FuncType) else py.call(maker)
        return py.name(self.locals[atom])

    def _write(self, statement: ast.stmt, binding: ir.Binding) -> None:
        self.out.append(py.marked(statement, comment=comment(origins_of(binding))))

    def block(self, block: ir.Block, to: Destination, first: Any = ()) -> list[ast.stmt]:
        outer, self.out, known = self.out, list(first), len(self.factors)
        self._statements(block, to)
        while len(self.factors) > known:
            self.factors.popitem()
        statements, self.out = self.out, outer
        return statements or [ast.Pass()]

    def _statements(self, block: ir.Block, to: Destination) -> None:
        last, dying = flow.tail(block), flow.last_uses(block, self.captured)
        last = None if last and isinstance(last.value, ir.Function) else last
        unpacked: set[ir.Binding] = set()
        for position, binding in enumerate(block.bindings):
            if binding is last and binding not in unpacked:
                self._deliver(binding, to)
                return
            if fields := self._fields_after(block, position):
                self._unpack(binding, fields)
                unpacked.update(fields)
            elif binding not in unpacked:
                self._bind(binding)
            dead = [py.name(self.locals[v]) for v in dying.get(position, ()) if v in self.locals]
            if dead and position < len(block.bindings) - 1:
                self.out.append(ast.Delete(list(dead)))
        if self.out and isinstance(self.out[-1], ast.Raise):
            return
        if isinstance(to, Return):
            self.out.append(ast.Return(self.atom(block.result)))
        elif to is not None or walk.used_vars(block.result):
            self.out.append(py.assign(to or "_", self.atom(block.result)))

    def _fields_after(self, block: ir.Block, position: int) -> list[ir.Binding]:
        """The bindings that take a kernel's tuple apart, if all of its uses follow at once."""
        var, count = block.bindings[position].var, self.uses[block.bindings[position].var]
        if not isinstance(block.bindings[position].value, ir.KernelCall):
            return []
        following = block.bindings[position + 1 : position + 1 + count]
        values = [binding.value for binding in following]
        indices = {v.index for v in values if isinstance(v, ir.Field) and v.value is var}
        return list(following) if len(indices) == count else []

    def _unpack(self, binding: ir.Binding, fields: list[ir.Binding]) -> None:
        targets, value = ["_"] * len(ir.types.parts(binding.var.type)), self._expression(binding)
        for field in fields:
            targets[field.value.index] = self._name_for(field, short_op(field.origin.op) or "field")  # type: ignore[union-attr]
        self._write(py.assign(targets, value), binding)

    def _bind(self, binding: ir.Binding) -> None:
        value, used = binding.value, self.uses[binding.var] > 0
        match value:
            case ir.Function():
                self._closure(binding, value)
            case ir.ReadDims():
                self._read_dims(binding, value)
            case ir.Check(0, message):
                self._write(self._raise(message, binding), binding)
            case ir.Check(condition, message):
                symbols = {f.key: self._factor(f) for f in root_symbols([condition])}
                failed = py.negate(self.extents.condition(condition))
                self._write(ast.If(failed, [self._raise(message, binding, **symbols)], []), binding)
            case _:
                self._deliver(binding, self._name_for(binding, _fallback(value)) if used else None)

    def _raise(self, message: str, binding: ir.Binding, /, **symbols: ast.expr) -> ast.stmt:
        origin = binding.origin
        line = origin.line if origin.source is self.scope.module.source else None
        if line is None and origin.line and origin.source:
            message += f" ({origin.source.name}:{origin.line})"
        error = py.call(py.attribute(self.scope.program, "error"), message, line, **symbols)
        return ast.Raise(error, None)

    def _read_dims(self, binding: ir.Binding, read: ir.ReadDims) -> None:
        found = {
            i: s.factor for i, s in enumerate(read.symbols) if isinstance(s, ir.Sym) and s.factor
        }
        unsigned = [f for f in found.values() if f.bounds[0] == 0 and not read.of_shape]
        wanted = {
            i: factor for i, factor in found.items() if factor in self.needed or factor in unsigned
        }
        self.factors.update({factor: self._new(factor.key) for factor in wanted.values()})
        targets = [
            self.factors[wanted[i]] if i in wanted else "_" for i in range(len(read.symbols))
        ]
        tensor = self.atom(read.tensor)
        values = (
            py.attribute(tensor, "shape")
            if read.of_shape
            else py.call(self.scope.rt("ints"), tensor)
        )
        if len(wanted) == 1:
            (index,) = wanted
            self.out.append(py.assign(targets[index], py.item(values, index)))
        else:
            self.out.append(py.assign(targets if wanted else "_", values))
        for factor in unsigned:
            negative = ast.Compare(self._factor(factor), [ast.Lt()], [py.literal(0)])
            message = f"{binding.origin.op}: an extent cannot be negative"
            error = self._raise(message, binding, **{factor.key: self._factor(factor)})
            self._write(ast.If(negative, [error], []), binding)
        if not wanted and read.of_shape and self.uses[read.tensor] > 1:
            self.out.pop()

    def _loop_names(self) -> set[str]:
        """The variables so far, if a loop around this point may bind them again."""
        return set(self.local_names) if self.in_loop else set()

    def _closure(self, binding: ir.Binding, function: ir.Function) -> None:
        name, before = self._name_for(binding, "closure"), self._loop_names()
        definition = self.define(name, function, binding.var)
        py.marked(definition, comment=comment([binding.origin]))
        captured = _names_read([definition], before)
        if not captured:
            self.out.append(definition)
            return
        # The loop will rebind what the closure refers to, so a function gives it copies of its own.
        maker, captured = self._new(f"make_{name}"), [other for other in captured if other != name]
        body = [definition, ast.Return(py.name(name))]
        self.out.append(py.function(maker, [(other, None) for other in captured], body))
        made = self._name_for(binding, "closure")
        self.out.append(py.assign(made, py.call(maker, *map(py.name, captured))))

    def _deliver(self, binding: ir.Binding, to: Destination) -> None:
        value = binding.value
        in_place = isinstance(to, Return) or not _is_deep(value)
        if isinstance(value, ir.If) and in_place:
            self._if(binding, value, to)
        elif isinstance(value, ir.Match) and in_place:
            self._match(binding, value, to)
        elif isinstance(to, Return) and to.loop is not None and flow.is_call_of(value, to.itself):
            assert isinstance(value, ir.Apply)
            moves = [(p, a) for p, a in zip(to.loop, value.args) if self.locals.get(a) != p]
            if moves:
                targets, values = [p for p, _ in moves], tuple([self.atom(a) for _, a in moves])
                single = len(moves) == 1
                self._write(
                    py.assign(*(targets[0], values[0]) if single else (targets, values)), binding
                )
            self.out.append(ast.Continue())
        else:
            if isinstance(value, ir.RefWrite):
                cell = py.attribute(self.atom(value.ref), "value")
                self._write(py.assign(cell, self.atom(value.value)), binding)
                if to is None:
                    return
            result = self._expression(binding)
            if isinstance(to, Return):
                self._write(ast.Return(result), binding)
            else:
                is_call = isinstance(result, ast.Call)
                self._write(
                    ast.Expr(result) if is_call and not to else py.assign(to or "_", result),
                    binding,
                )

    def _expression(self, binding: ir.Binding) -> ast.expr:
        value, scope = binding.value, self.scope
        match value:
            case ir.KernelCall(kernel, args, extents):
                arguments = [*map(self.atom, args), *map(self.extents.dim, extents)]
                return py.marked(py.call(scope.wrapper_of[kernel].name, *arguments), site=binding)
            case ir.Apply(callee, args):
                return py.call(self.atom(callee), *map(self.atom, args))
            case ir.Field(whole, index):
                return py.item(self.atom(whole), index)
            case ir.View(tensor):
                shape = self.extents.shape(ir.types.tensors(binding.var.type)[0].shape)
                return py.call(scope.rt("view"), self.atom(tensor), shape)
            case ir.PackDims(values):
                (type_,) = ir.types.tensors(binding.var.type)
                nested: Any = [self.extents.dim(value) for value in values]
                for extent in map(int, reversed(type_.shape)):
                    nested = [nested[i : i + extent] for i in range(0, len(nested), extent)]
                return py.call(scope.rt("tensor"), nested[0], type_.dtype)
            case ir.RefNew(content):
                return py.call(scope.rt("Ref"), self.atom(content))
            case ir.RefRead(ref):
                return py.attribute(self.atom(ref), "value")
            case ir.RefWrite():
                return py.literal(())
            case ir.Keep(kept, key):
                return py.call(py.attribute(scope.program, "keep"), key, self.atom(kept))
            case ir.If() | ir.Match():
                name, before = self._new("choose"), self._loop_names()
                body = self.block(ir.Block((binding,), binding.var), Return())
                passed = _names_read(body, before)
                self.out.append(py.function(name, [(other, None) for other in passed], body))
                return py.call(name, *map(py.name, passed))
        return self.atom(value)  # type: ignore[arg-type]

    def _if(self, binding: ir.Binding, value: ir.If, to: Destination) -> None:
        test: ast.expr = py.call(self.scope.rt("truth"), self.atom(value.condition))
        inner, rest = value.then, value.otherwise
        if not isinstance(to, Return):
            self._write(ast.If(test, self.block(inner, to), self.block(rest, to)), binding)
            return
        if flow.block_depth(inner) > flow.block_depth(rest):
            test, inner, rest = py.negate(test), rest, inner
        self._write(ast.If(test, self.block(inner, to), []), binding)
        self._statements(rest, to)

    def _match(self, binding: ir.Binding, match: ir.Match, to: Destination) -> None:
        clauses, complete = flow.reachable_clauses(match, self.scope.module)
        subject, outer = self.atom(match.value), self.out
        if not isinstance(subject, ast.Name):
            self.out.append(py.assign(name := self._new("subject"), subject))
            subject = py.name(name)
        failure = self._raise("no clause of the match fits the value", binding)
        for clause in clauses:
            tests: list[ast.expr] = []
            takes: list[ast.stmt] = []
            self._pattern(clause.pattern, subject, tests, takes)
            test = ast.BoolOp(ast.And(), tests) if len(tests) > 1 else next(iter(tests), None)
            is_last = clause is clauses[-1]
            if len(clauses) == 1 and not tests and not takes:
                takes.append(py.assign("_", subject))
            if test is None or (is_last and (complete or isinstance(to, Return))):
                if test is not None and not complete:
                    self._write(ast.If(py.negate(test), [failure], []), binding)
                self.out += self.block(clause.body, to, takes)
                break
            branch = ast.If(test, self.block(clause.body, to, takes), [])
            self._write(branch, binding)
            if not isinstance(to, Return):
                self.out = branch.orelse
        else:
            self.out.append(failure)
        self.out = outer

    def _pattern(self, pattern: ir.Pattern, at: ast.expr, tests: list, takes: list) -> None:
        if isinstance(pattern, ir.Var) and self.uses[pattern]:
            takes.append(py.assign(self._declare(pattern, pattern.name or "field"), at))
        if isinstance(pattern, ir.Var | ir.Wildcard):
            return
        if isinstance(pattern, ir.ConstructorPattern):
            if len(self.scope.module.constructors[pattern.name][0].constructors) > 1:
                tests.append(
                    py.call("isinstance", at, py.name(self.scope.constructors[pattern.name]))
                )
            at = py.attribute(at, "fields")
        named = [f if isinstance(f, ir.Var) and self.uses[f] else None for f in pattern.fields]
        if len(named) > 1 and any(named):
            targets = [self._declare(var, var.name or "field") if var else "_" for var in named]
            takes.append(py.assign(targets, at))
        for index, field in enumerate(pattern.fields):
            if len(named) == 1 or not named[index]:
                self._pattern(field, py.item(at, index), tests, takes)


def _names_read(statements: list[ast.stmt], among: set[str]) -> list[str]:
    nodes = [node for statement in statements for node in ast.walk(statement)] if among else []
    return list(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and n.id in among))


def _is_deep(value: ir.Value) -> bool:
    many = isinstance(value, ir.Match) and len(value.clauses) > MAX_CLAUSES
    return isinstance(value, ir.If | ir.Match) and (many or flow.depth(value) > MAX_BRANCH_DEPTH)


def _fallback(value: ir.Value) -> str:
    if isinstance(value, ir.KernelCall):
        ops = [b.value.op for b in value.kernel.body.bindings if isinstance(b.value, ir.Call)]
        return short_op(ops[-1])
    if isinstance(value, ir.Apply) and isinstance(value.callee, ir.Global | ir.ConstructorRef):
        return value.callee.name.lower()
    kinds = {ir.View: "view", ir.PackDims: "shape", ir.Field: "field", ir.RefNew: "ref"}
    return kinds.get(type(value), "value")
