"""A Relax module's functions as Relay's. Relax is already a list of bindings, as the IR is."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.ir.foreign import Foreign, declaration
from relay2py.ir.types import tensors
from relay2py.ops import private
from relay2py.readers.relax import arithmetic, images, layers, movement  # noqa: F401 (rules)
from relay2py.readers.relax.lines import find_line, lines_of
from relay2py.readers.relax.table import RULES
from relay2py.readers.relax.values import (
    Shape,
    Tensor,
    Value,
    Writer,
    declared_shape,
    dtype_of,
    plain,
)

_CALLS_OF_KERNELS = ("call_tir", "call_tir_with_grad", "call_dps_packed")
_INVENTED_NAME = re.compile(r"(lv|gv)\d*(_\d+)?")


@dataclass(frozen=True)
class Script:
    """An `IRModule`, or the factory that `@I.ir_module` makes of a `BasePyModule`."""

    owner: Any
    source: ir.Source
    home: tuple[str, str] | None = None


def read_script(script: Script) -> ir.Module:
    with deep_recursion():
        return _ModuleReader(script).read()


class _ModuleReader:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.members = {var.name_hint: member for var, member in script.owner.functions_items()}
        self.functions: dict[str, ir.Function] = {}
        self.foreign: dict[str, Foreign] = {}
        self.constants: dict[int, tuple[relax.Expr, ir.Constant]] = {}
        self._declared: dict[tuple[str, ir.Type, int], ir.Global] = {}

    def read(self) -> ir.Module:
        for name, member in self.members.items():
            if isinstance(member, relax.Function):
                self.functions[name] = _FunctionReader(self).function(member, name)
        for name in getattr(self.script.owner, "pyfunc_methods", ()):
            if name not in self.functions:
                self.export_method(name)
        if not self.functions:
            origin = ir.Origin(self.script.source)
            raise ir.RelayError("this module has no Relax function", origin, code="relax")
        return ir.Module(self.functions, source=self.script.source, foreign=self.foreign)

    def member(self, name: str) -> Foreign:
        home = self.script.home and (self.script.home[0], f"{self.script.home[1]}.{name}")
        return Foreign((self.script.owner, name), name, home)

    def export_method(self, name: str) -> None:
        """A pyfunc that no Relax function calls has no type, so it takes and gives anything."""
        found = inspect.signature(getattr(self.script.owner.original_class, name)).parameters
        names = [p.name for p in found.values() if p.name != "self" and p.default is p.empty]
        kinds = [ir.TypeParam(f"T{position}") for position in range(len(names) + 1)]
        signature = ir.Function(
            tuple(map(ir.Var, names, kinds)), _NO_BODY, kinds[-1], tuple(k.name for k in kinds)
        )
        self.functions[name], self.foreign[name] = declaration(name, signature), self.member(name)

    def declare(self, name: str, foreign: Foreign, signature: ir.Function) -> ir.Global:
        """A global for the calls of `foreign` that have these types."""
        key = name, signature.type, foreign.opaque and len(self.foreign)
        if key not in self._declared:
            own, count = name, 1
            while own in self.functions or (own != name and own in self.members):
                own, count = f"{name}_{count}", count + 1
            self.functions[own], self.foreign[own] = declaration(own, signature), foreign
            self._declared[key] = ir.Global(own)
        return self._declared[key]


_NO_BODY = ir.Block((), ir.Tuple(()))


@dataclass(frozen=True)
class _Typed:
    """What a legalisation gives. It has its own type, and the call's may be only an upper bound."""

    value: Value


class _FunctionReader:
    def __init__(self, module: _ModuleReader) -> None:
        self.module, self.writer = module, Writer()
        # By the variable's address. Holding the variable stops TVM from reusing that.
        self.values: dict[int, tuple[relax.Var, Value]] = {}
        self.first_line: int | None = None  # Of the function that is being read.
        # While a call is being legalised, the builder that holds its kernels.
        self.legalised: relax.BlockBuilder | None = None

    def origin(self, expr: relax.Expr, line: int | None, label: str = "") -> ir.Origin:
        script, span = self.module.script, expr.span
        op = getattr(getattr(expr, "op", None), "name", "") if isinstance(expr, relax.Call) else ""
        is_exact = span is not None and span.line == span.end_line == line
        column, width = (span.column, span.end_column - span.column) if is_exact else (0, 1)
        return ir.Origin(script.source, line, column, width, label, op=op)

    def function(self, function: relax.Function, name: str) -> ir.Function:
        w, script = self.writer, self.module.script
        owner = re.escape(getattr(script.owner, "__name__", "Module"))
        outer = self.first_line or find_line(script.source, rf"\s*class {owner}\b") or 1
        self.first_line = find_line(script.source, rf"\s*def {re.escape(name)}\(", outer)
        origin = self.origin(function, self.first_line)
        with w.nested() as bindings:
            params = []
            for var in function.params:
                w.origin = replace(origin, op=f"the parameter {var.name}")
                if w.relay_type(var.ty) == ir.UNKNOWN:
                    raise w.error("its rank and its dtype must be known")
                params.append(ir.Var(var.name, w.relay_type(var.ty), origin))
                if isinstance(var.ty, tvm.ir.PrimType):
                    w.define(var, params[-1])
                self.remember(var, w.typed(params[-1], var.ty, check=True))
            result = w.atom(self.value(function.body))
        return ir.Function(tuple(params), ir.Block(tuple(bindings), result), origin=origin)

    def block(self, expr: relax.Expr) -> ir.Block:
        with self.writer.nested() as bindings:
            result = self.writer.atom(self.value(expr))
        return ir.Block(tuple(bindings), result)

    def remember(self, var: relax.Var, value: Value) -> None:
        self.values[var.__chandle__()] = var, value

    def binding(self, binding: relax.Binding, line: int | None = None) -> None:
        w, var, expr = self.writer, binding.var, binding.value
        if self.legalised is None:
            number = var.name[2:] if var.name[:2] == "lv" and var.name[2:].isdigit() else ""
            name = number or ("" if _INVENTED_NAME.fullmatch(var.name) else var.name)
            w.origin = self.origin(expr, line, name and f"%{name}")
        if isinstance(expr, relax.Function):
            closure = ir.Var(var.name)
            self.remember(var, closure)  # It may call itself.
            w.bindings.append(ir.Binding(closure, self.function(expr, var.name), w.origin))
            return
        start, value = len(w.bindings), self.value(expr)
        if isinstance(binding, relax.MatchCast):
            w.origin = replace(w.origin, op="match_cast")
            atom = w.bind(w.atom(value), w.relay_type(binding.ty))
            value = w.typed(atom, binding.ty, check=True)
        elif isinstance(expr, relax.Call | relax.If):
            value = value.value if isinstance(value, _Typed) else self.settle(value, var.ty, start)
            if w.origin.op == "relax.permute_dims" and plain(expr.attrs.axes) in (None, (1, 0)):
                self.note_transpose(value, self.value(expr.args[0]))
        self.remember(var, value)

    def note_transpose(self, result: Tensor, source: Tensor) -> None:
        if len(source.extents or ()) == 2:
            self.writer.transposed[result.atom] = source

    def settle(self, value: Value, type_: relax.Type, start: int) -> Value:
        """Give what a rule wrote from `start` on its Relax type, and the binding's origin."""
        w = self.writer
        if isinstance(value, Shape):
            return value
        if isinstance(value, tuple):
            return tuple([self.settle(v, t, start) for v, t in zip(value, type_.fields)])
        atom, wanted = w.atom(value), w.relay_type(type_)
        made = [i for i in range(start, len(w.bindings)) if w.bindings[i].var is atom]
        if made and made[0] == len(w.bindings) - 1:
            last = w.bindings.pop()
            # Where the Relax type has no shape, the type that the rule gave may say more.
            vague = isinstance(type_, relax.TensorType) and declared_shape(type_) is None
            atom = ir.Var("", last.var.type if vague else wanted, w.origin)
            w.bindings.append(ir.Binding(atom, last.value, w.origin))
        elif made:
            atom = w.bind(atom, wanted)
        return w.typed(atom, type_)

    def value(self, expr: relax.Expr) -> Value:
        w = self.writer
        if isinstance(expr, tvm.ir.Var) and expr.__chandle__() in self.values:
            return self.values[expr.__chandle__()][1]
        if isinstance(expr, relax.SeqExpr):
            bindings = [binding for block in expr.blocks for binding in block.bindings]
            lines = lines_of(self.module.script.source, bindings, self.first_line)
            for binding, line in zip(bindings, lines):
                self.binding(binding, line)
            return self.value(expr.body)
        if isinstance(expr, relax.Tuple):
            return tuple([self.value(part) for part in expr.fields])
        if isinstance(expr, relax.TupleGetItem):
            return self.value(expr.tuple_value)[expr.index]
        if isinstance(expr, relax.ShapeExpr):
            return Shape(plain(expr.values))
        if isinstance(expr, relax.If):
            condition = w.scalar(self.value(expr.cond), "bool")
            condition = w.reshape(condition, ())
            branches = self.block(expr.true_branch), self.block(expr.false_branch)
            return w.bind(ir.If(condition.atom, *branches))
        if isinstance(expr, relax.GlobalVar):
            return ir.Global(expr.name_hint, origin=w.origin)
        if isinstance(expr, tvm.ir.GenericConst) and isinstance(expr.ty, relax.TensorType):
            return self.constant(expr)
        if isinstance(expr, relax.Call) and not _is_scalar_call(expr):
            return self.call(expr)
        if isinstance(expr.ty, tvm.ir.PrimType) or isinstance(expr, tvm.ir.StringImm):
            return plain(expr)
        raise w.error(f"Relax's {type(expr).__name__} is not supported here")

    def constant(self, expr: relax.Expr) -> Tensor:
        known, key = self.module.constants, expr.__chandle__()
        (type_,) = tensors(self.writer.relay_type(expr.ty))
        if key not in known:
            shares = type_.dtype != "bfloat16" and type_.size
            data = np.from_dlpack(expr.value) if shares else expr.value.numpy()
            known[key] = expr, ir.Constant(data)
        return Tensor(self.writer, known[key][1], type_.dtype, type_.shape)

    def call(self, call: relax.Call) -> Value:
        w = self.writer
        if isinstance(call.op, relax.ExternFunc):
            return self.python_call(call.op.global_symbol, call.args, call.ty)
        if not isinstance(call.op, tvm.ir.Op):
            callee = w.atom(self.value(call.op))
            return w.bind(ir.Apply(callee, tuple([self.argument(arg) for arg in call.args])))
        name = call.op.name.removeprefix("relax.")
        if name in _CALLS_OF_KERNELS:
            return self.kernel_call(_callee_name(call.args[0]), call.args[1].fields, call.ty)
        if name == "call_py_func":
            return self.python_call(_callee_name(call.args[0]), _opened(call.args[1]), call.ty)
        if name == "call_pure_packed":
            return self.python_call(_callee_name(call.args[0]), call.args[1:], call.ty)
        result = None
        if name in RULES:
            w.result_dtype = dtype_of(call.ty) if isinstance(call.ty, relax.TensorType) else ""
            result = RULES[name](w, *map(self.value, call.args), **_attributes(call.attrs))
        return self.legalise(call) if result is None else result

    def argument(self, expr: relax.Expr) -> ir.Atom:
        dtype = dtype_of(expr.ty) if isinstance(expr.ty, tvm.ir.PrimType) else None
        return self.writer.atom(self.value(expr), dtype)

    def python_call(self, name: str, args: Sequence[relax.Expr], type_: relax.Type) -> ir.Var:
        """Of an `@I.pyfunc`; else of an undefined global, which a `relay2py.pyfunc` can supply."""
        w = self.writer
        if name in getattr(self.module.script.owner, "pyfunc_methods", ()):
            return self.foreign_call(name, self.module.member(name), args, [], type_)
        atoms = tuple([self.argument(arg) for arg in args])
        return w.bind(ir.Apply(ir.Global(name, origin=w.origin), atoms), w.relay_type(type_))

    def kernel_call(self, name: str, args: Sequence[relax.Expr], type_: relax.Type) -> ir.Var:
        w = self.writer
        if self.legalised is not None:
            foreign = Foreign((self.legalised.get(), name), w.origin.op, opaque=True)
            name = f"opaque_{name}"
        elif isinstance(self.module.members.get(name), tirx.PrimFunc):
            foreign = self.module.member(name)
        else:
            return self.python_call(name, args, type_)
        shapes = [declared_shape(t) for t in getattr(type_, "fields", [type_])]
        results = tensors(w.relay_type(type_))
        if None in shapes or len(shapes) != len(results):
            raise w.error(f"the shape of each result of {name} must be known")
        open_shapes = [Shape(s or ()) for s, result in zip(shapes, results) if not result.is_static]
        return self.foreign_call(name, foreign, args, open_shapes, type_)

    def foreign_call(
        self,
        name: str,
        foreign: Foreign,
        args: Sequence[relax.Expr],
        shapes: list[Shape],
        type_: relax.Type,
    ) -> ir.Var:
        w = self.writer
        if w.relay_type(type_) == ir.UNKNOWN:
            raise w.error(f"the rank and the dtype of the result of {name} must be known")
        params = [ir.Var(f"input{i}", w.relay_type(arg.ty)) for i, arg in enumerate(args)]
        params += [
            ir.Var(f"shape{i}", ir.TensorType((len(s),), "int64")) for i, s in enumerate(shapes)
        ]
        signature = ir.Function(
            tuple(params), _NO_BODY, w.relay_type(type_), origin=w.origin.step()
        )
        atoms = [*map(self.argument, args), *map(w.atom, shapes)]
        return w.bind(ir.Apply(self.module.declare(name, foreign, signature), tuple(atoms)))

    def legalise(self, call: relax.Call) -> Value:
        """Read what TVM's own legalisation makes of a call: kernels, and simpler operators."""
        w, builder = self.writer, relax.BlockBuilder()
        legalisation: Callable[..., relax.Expr] | None = call.op.get_attr("FLegalize")
        if legalisation is None:
            raise w.error("relay2py has no such operator, and TVM no legalisation of it")
        try:
            with private.emitted_bindings(builder) as bindings:
                replacement = legalisation(builder, call)
                result = builder.emit(replacement)
        except Exception as error:
            raise w.error(f"TVM cannot legalise this call: {error}") from error
        if replacement.same_as(call):
            raise w.error("TVM cannot legalise this call, as its shapes are not known")
        outer, self.legalised = self.legalised, builder
        for binding in bindings:
            self.binding(binding)
        self.legalised = outer
        return _Typed(self.value(result))


def _is_scalar_call(call: relax.Call) -> bool:
    return isinstance(call.op, tvm.ir.Op) and not call.op.name.startswith("relax.")


def _callee_name(callee: relax.Expr) -> str:
    if isinstance(callee, relax.GlobalVar):
        return callee.name_hint
    return callee.global_symbol if isinstance(callee, relax.ExternFunc) else callee.value


def _opened(args: relax.Tuple) -> Sequence[relax.Expr]:
    """TVMScript wraps the arguments of `call_py_func` twice if they are given as a tuple."""
    wrapped = len(args.fields) == 1 and isinstance(args.fields[0], relax.Tuple)
    return args.fields[0].fields if wrapped else args.fields


def _attributes(attrs: tvm.ir.Attrs | None) -> dict[str, Any]:
    fields = type(attrs).__tvm_ffi_type_info__.fields if attrs is not None else ()
    return {field.name: plain(getattr(attrs, field.name)) for field in fields}
