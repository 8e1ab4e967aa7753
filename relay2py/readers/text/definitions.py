"""A module: its types, its global functions, and a bare expression as `@main`."""

from __future__ import annotations

from relay2py import ir
from relay2py.ir import RelayError, graph
from relay2py.readers.text.expressions import ExpressionParser
from relay2py.readers.text.logs import Item
from relay2py.readers.upgrade import infer_release, restore_old_meaning


class ModuleParser(ExpressionParser):
    def parse_types(self, items: list[Item]) -> dict[str, ir.TypeDef]:
        """Types are read first, as a function may use a constructor that is declared below it."""
        definitions = [item for item in items if item.kind == "type"]
        self.declared_types.update(item.name for item in definitions)
        owners: dict[str, str] = {}
        types = {}
        for item in definitions:
            self.open(item.start, item.end)
            types[item.name] = self._parse_type_definition(owners)
            self._expect_end()
        self.constructors.update(owners)
        return types

    def parse_functions(self, items: list[Item]) -> dict[str, graph.Function]:
        functions = {}
        for item in items:
            if item.kind != "type":
                self.open(item.start, item.end)
                name, function = self._parse_def() if item.kind == "def" else self._parse_bare()
                self._expect_end()
                self.scopes.finish(function)
                functions[name] = function
        return functions

    def settle_release(self, stated: float) -> None:
        """Some calls mean what they do by the TVM that printed them, which any line may reveal."""
        release = infer_release(list(self.operator_calls), stated)
        for call in self.operator_calls.values():
            if isinstance(call, graph.Call):
                restore_old_meaning(call, release)

    def _expect_end(self) -> None:
        if self.kind != "end":
            raise self.unexpected("`def`, `type` or the end of the program")

    def _parse_type_definition(self, owners: dict[str, str]) -> ir.TypeDef:
        self.accept("extern")
        self.expect("type")
        origin = self.here()
        name = self.expect_name("the name of the type")
        params, _ = self.parse_generics()
        constructors = []
        if self.accept("{"):
            constructors = self.separated(lambda: self._parse_constructor(name, owners), "}")
        self.type_params.clear()
        return ir.TypeDef(name, params, tuple(constructors), origin)

    def _parse_constructor(self, owner: str, owners: dict[str, str]) -> ir.Constructor:
        if self.token in owners:
            message = f"{self.token} is already a constructor of {owners[self.token]}"
            raise self.error(message, code="duplicate")
        name = self.expect_name("a constructor")
        owners[name] = owner
        fields = self.bracketed(self.parse_type, ")") if self.token == "(" else []
        return ir.Constructor(name, tuple(fields))

    def _parse_def(self) -> tuple[str, graph.Function]:
        self.expect("def")
        if self.kind != "global":
            raise self.unexpected("a function's name, such as @main")
        origin = self.here()
        name = self.unquote(self.advance()[1:])
        if self.token == "=":
            raise RelayError(f"@{name} is not a Relay function", origin, code="unsupported")
        return name, self.parse_function(origin)

    def _parse_bare(self) -> tuple[str, graph.Function]:
        origin = self.here()
        body = self.parse_block()
        if isinstance(body, graph.Function):
            return "main", body
        return "main", graph.Function((), body, origin=origin)
