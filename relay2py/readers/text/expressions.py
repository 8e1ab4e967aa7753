"""Expressions. A run of bindings or operators is a loop; only nesting recurses."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from relay2py import ir
from relay2py.ir import UNKNOWN, Origin, RelayError, graph
from relay2py.readers import limits
from relay2py.readers.nodes import Metadata
from relay2py.readers.text.attributes import recover_lost
from relay2py.readers.text.leaves import LeafParser
from relay2py.readers.text.scanner import Lines
from relay2py.readers.upgrade import upgrade_call

# Each infix operator's precedence and meaning. All group to the left.
_INFIX = {
    "*": (4, "multiply"),
    "/": (4, "divide"),
    "+": (3, "add"),
    "-": (3, "subtract"),
    "<": (2, "less"),
    "<=": (2, "less_equal"),
    ">": (2, "greater"),
    ">=": (2, "greater_equal"),
    "==": (1, "equal"),
    "!=": (1, "not_equal"),
}
_TIGHTEST = 5
_REFERENCE_FORMS: dict[str, tuple[Any, int]] = {
    "ref": (graph.RefNew, 1),
    "ref_read": (graph.RefRead, 1),
    "ref_write": (graph.RefWrite, 2),
}
_KEYWORDS = ("def", "else", "free_var", "type")
_PRELUDE_CONSTRUCTORS = ("Cons", "Nil", "Some", "None", "Rose")


class ExpressionParser(LeafParser):
    def __init__(self, lines: Lines, metadata: Metadata | None, extent: tuple[int, int]) -> None:
        super().__init__(lines, metadata, extent)
        self.constructors = set(_PRELUDE_CONSTRUCTORS)
        self.rounded_scale: Origin | None = None  # The first `qnn` scale that may be rounded.
        self.operator_calls: dict[graph.Call, graph.Expr] = {}  # As written, and as upgraded.
        self._depth = 0

    def parse_block(self, *, enclosed: bool = True) -> graph.Expr:
        """Bindings, and then a result.

        TVM prints `let %a = let ...; body; rest` with no brackets, so where the block is not
        `enclosed`, a `;` after an expression belongs to the binding outside.
        """
        mark = self.scopes.mark()
        lets: list[tuple[ir.Var, graph.Expr]] = []
        labels: set[str] = set()
        while True:
            if self.token == "let":
                lets.append(self._parse_let())
            elif self.kind == "local" and self.at_assignment():
                self._parse_graph_binding(labels)
            elif self.accept("free_var"):
                self.scopes.bind_free(self.parse_binder())
                self.accept(";")
            else:
                start = self.start
                result = self.parse_expression()
                if not (enclosed and self.accept(";")):
                    break
                self.accept(";")  # TVM 0.6 wrote a sequence as `a;; b`.
                lets.append((ir.Var("_", UNKNOWN, self.since(start)), result))
        self.scopes.leave(mark)
        for var, value in reversed(lets):
            result = graph.Let(var, value, result, origin=var.origin)
        return result

    def _parse_let(self) -> tuple[ir.Var, graph.Expr]:
        self.advance()
        var = self.parse_binder()
        self.expect("=", "after the variable")
        recursive = self.token == "fn"
        if recursive:
            self.scopes.bind(var)
        value = self._parse_bound_value(f"%{var.name}")
        if not recursive:
            self.scopes.bind(var)
            if isinstance(value, graph.Function):  # `%0 = fn () { %f() }; let %f = %0;`
                self.scopes.meet_earlier_uses(var.name, var)
        return var, value

    def _parse_graph_binding(self, labels: set[str]) -> None:
        label = self.token
        if label in labels:
            raise self.error(f"{label} is defined twice in this block", code="duplicate")
        labels.add(label)
        self.advance()
        self.advance()
        self.scopes.bind_node(self.unquote(label[1:]), self._parse_bound_value(label))

    def _parse_bound_value(self, label: str) -> graph.Expr:
        value = self.parse_expression()
        if isinstance(value, graph.Node) and not value.origin.label:
            value.origin = replace(value.origin, label=label)
        if self.token != ";":
            # The fault is at the end of the binding, not on the line after it.
            error = self.unexpected(f"`;` after the value of {label}")
            if "\n" in self.text[self.previous_end : self.start]:
                error.origin = self.since(self.previous_end)
            raise error
        self.advance()
        return value

    def parse_expression(self, weakest: int = 1) -> graph.Expr:
        """An expression whose infix operators have a precedence of at least `weakest`."""
        self._depth += 1
        if self._depth > limits.MAX_NESTING:
            raise self.too_deep(limits.MAX_NESTING)
        start = self.start
        left = self._parse_postfix()
        while self.token in _INFIX and _INFIX[self.token][0] >= weakest:
            precedence, op = _INFIX[self.token]
            left_origin, position = self.since(start), (self.start, self.end)
            self.advance()
            right_start = self.start
            right = self.parse_expression(precedence + 1)
            places = (left_origin, self.since(right_start))
            origin = replace(self.lines.origin(*position), op=op, args=places)
            left = graph.Call(ir.OpRef(op, UNKNOWN, origin), (left, right), origin=origin)
        if self.token == ":=" and weakest == 1:  # `ref_write`, before TVM 0.8.
            origin = self.here()
            self.advance()
            left = graph.RefWrite(left, self.parse_expression(), origin=origin)
        self._depth -= 1
        return left

    def _parse_postfix(self) -> graph.Expr:
        start = self.start
        value = self._parse_primary()
        while True:
            if self.kind == "field":
                index = self.expect_index()
                origin = self.noted_origin(start, self.previous_end)
                value = graph.Field(value, index, origin=origin)
            elif self.token == "(":
                value = self._parse_call(value, start)
            elif self.token == "^":  # `ref_read`, before TVM 0.8.
                self.advance()
                value = graph.RefRead(value, origin=self.since(start))
            else:
                return value

    def _parse_primary(self) -> graph.Expr:
        if self.kind == "local":
            return self.parse_variable()
        if self.kind == "name":
            return self._parse_word()
        if self.kind == "number":
            return self.parse_literal()
        if self.kind == "global":
            origin = self.here()
            return ir.Global(self.unquote(self.advance()[1:]), UNKNOWN, origin)
        if self.token == "(":
            return self._parse_parentheses()
        if self.token == "{":
            return self._parse_braces()
        if self.token == "-":
            return self._parse_negation()
        raise self.unexpected("an expression")

    def _parse_word(self) -> graph.Expr:
        word, origin = self.token, self.here()
        match word:
            case "meta":
                return self.constant(self.parse_reference())
            case "True" | "False":
                return self.parse_literal()
            case "let":
                return self.parse_block(enclosed=False)
            case "if":
                return self._parse_if()
            case "match":
                return self._parse_match()
            case "fn":
                self.advance()
                return self.parse_function(origin)
        if word in _KEYWORDS:
            raise self.unexpected("an expression")
        if word in _REFERENCE_FORMS:
            return self._parse_reference_form()
        self.advance()
        return (ir.ConstructorRef if word in self.constructors else ir.OpRef)(word, UNKNOWN, origin)

    def _parse_negation(self) -> graph.Expr:
        origin = replace(self.here(), op="negative")
        self.advance()
        if self.kind == "number":
            return self.parse_literal(sign=-1)
        start = self.start
        operand = self.parse_expression(_TIGHTEST)
        origin = replace(origin, args=(self.since(start),))
        return graph.Call(ir.OpRef("negative", UNKNOWN, origin), (operand,), origin=origin)

    def _parse_parentheses(self) -> graph.Expr:
        start = self.start
        self.advance()
        fields, places = [], []
        while self.token != ")":
            field_start = self.start
            fields.append(self.parse_block())
            if len(fields) == 1 and self.accept(")"):
                return fields[0]
            places.append(self.since(field_start))
            self.end_item(")")
        self.advance()
        origin = self.noted_origin(start, self.previous_end, args=tuple(places))
        return graph.Tuple(tuple(fields), origin=origin)

    def _parse_braces(self) -> graph.Expr:
        self.expect("{")
        body = self.parse_block()
        self.expect("}", "after the result of the block")
        return body

    def _parse_call(self, callee: graph.Expr, start: int) -> graph.Expr:
        end = self.previous_end
        op = callee.name if isinstance(callee, ir.OpRef) else ""
        args, places, attrs = self._parse_arguments(op)
        origin = self.noted_origin(start, end, op=op, args=places)
        if not op:
            return graph.Call(callee, args, origin=origin)
        recover_lost(op, attrs, origin.noted_type)
        if op.startswith("qnn.") and self.rounded_scale is None:
            scales = [place for arg, place in zip(args, places) if arg in self.short_floats]
            self.rounded_scale = scales[0] if scales else None
        call = graph.Call(callee, args, attrs, origin=origin)
        upgraded = upgrade_call(call)
        self.operator_calls[call] = upgraded
        return upgraded

    def _parse_arguments(
        self, op: str
    ) -> tuple[tuple[graph.Expr, ...], tuple[Origin, ...], dict[str, Any]]:
        args, places = [], []
        attrs: dict[str, Any] = {}
        self.expect("(")
        while self.token != ")":
            start = self.start
            if self.kind == "name" and self.at_assignment():
                if op:
                    self.parse_attribute(op, attrs)
                else:  # TVM's passes leave notes on calls of functions.
                    self.skip_item()
            elif self.at_attributes_node():
                reference = self.parse_reference()
                attrs.update(self.read_attributes_node(op, reference) if op else {})
            else:
                args.append(self.parse_expression())
                places.append(self.since(start))
            self.end_item(")")
        self.advance()
        return tuple(args), tuple(places), attrs

    def _parse_reference_form(self) -> graph.Expr:
        start, end, word = self.start, self.end, self.advance()
        node, count = _REFERENCE_FORMS[word]
        args, places, attrs = self._parse_arguments(word)
        origin = self.noted_origin(start, end, args=places)
        if len(args) != count or attrs:
            takes = f"{count} argument{'s' * (count > 1)}"
            message = f"{word} takes {takes}, but is given {len(args) + len(attrs)}"
            raise RelayError(message, origin, code="syntax")
        return node(*args, origin=origin)

    def _parse_subject(self) -> tuple[graph.Expr, Origin]:
        """What an `if` or a `match` looks at, and where it stands."""
        start = self.start
        return self.parse_expression(), self.since(start)

    def _parse_if(self) -> graph.Expr:
        keyword = self.here()
        self.advance()
        condition, place = self._parse_subject()
        then = self._parse_braces()
        self.expect("else", "(an `if` has two branches)")
        otherwise = self.parse_expression(_TIGHTEST) if self.token == "if" else self._parse_braces()
        return graph.If(condition, then, otherwise, origin=replace(keyword, args=(place,)))

    def _parse_match(self) -> graph.Expr:
        keyword = self.here()
        self.advance()
        complete = not self.accept("?")
        value, place = self._parse_subject()
        self.expect("{", "and the clauses of the match")
        clauses = []
        while not self.accept("}"):
            mark = self.scopes.mark()
            pattern = self.parse_pattern()
            self.expect("=>", "after the pattern")
            braced = self.token == "{"
            clauses.append((pattern, self._parse_braces() if braced else self.parse_block()))
            self.scopes.leave(mark)
            if not self.accept(",") and not braced:
                self.end_item("}")
        return graph.Match(value, tuple(clauses), complete, origin=replace(keyword, args=(place,)))

    def parse_function(self, origin: Origin) -> graph.Function:
        """All that follows `fn` or `def @name`."""
        mark, outer_params, outer_symbols = self.scopes.mark(), len(self.type_params), self.symbols
        type_params, symbols = self.parse_generics()
        params, attrs = self._parse_parameters()
        result = self.parse_type() if self.accept("->") else UNKNOWN
        body = self._parse_braces()
        self.scopes.leave(mark)
        del self.type_params[outer_params:]
        self.symbols = outer_symbols
        noted_type, span = self.notes()
        origin = replace(origin, span=span, noted_type=noted_type)
        return graph.Function(params, body, result, type_params, attrs, symbols, origin=origin)

    def _parse_parameters(self) -> tuple[tuple[ir.Var, ...], dict[str, Any]]:
        params: dict[str, ir.Var] = {}
        attrs: dict[str, Any] = {}
        self.expect("(", "and the function's parameters")
        while self.token != ")":
            if self.kind == "name" and self.at_assignment():
                self.parse_function_attribute(attrs)
            else:
                var = self.parse_binder()
                if params.setdefault(var.name, var) is not var:
                    message = f"two parameters are named %{var.name}"
                    raise RelayError(message, var.origin, code="duplicate")
                self.scopes.bind(var)
                if self.kind == "name" and var.type is UNKNOWN:
                    raise self.unexpected(f"`:` between %{var.name} and its type")
            self.end_item(")")
        self.advance()
        return tuple(params.values()), attrs
