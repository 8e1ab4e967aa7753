"""A module: its types, its global functions, and a bare expression as `@main`."""

from __future__ import annotations

from relay2py import ir
from relay2py.ir import RelayError, graph
from relay2py.readers.nodes import Metadata
from relay2py.readers.text.expressions import ExpressionParser
from relay2py.readers.text.logs import Item
from relay2py.readers.text.scanner import Lines, Scanner
from relay2py.readers.text.types import TypeParser
from relay2py.readers.upgrade import infer_release, restore_old_meaning


class ModuleParser:
    def __init__(self, lines: Lines, metadata: Metadata | None, extent: tuple[int, int]) -> None:
        self.scanner = Scanner(lines)
        self.types = TypeParser(self.scanner, metadata)
        self.expressions = ExpressionParser(self.scanner, self.types, metadata, extent)

    def parse_types(self, items: list[Item]) -> dict[str, ir.TypeDef]:
        """Types are read first, as a function may use a constructor that is declared below it."""
        definitions = [item for item in items if item.kind == "type"]
        self.types.declared_types.update(item.name for item in definitions)
        owners: dict[str, str] = {}
        types = {}
        for item in definitions:
            self.scanner.open(item.start, item.end)
            types[item.name] = self._parse_type_definition(owners)
            self._expect_end()
        self.expressions.constructors.update(owners)
        return types

    def parse_functions(self, items: list[Item]) -> dict[str, graph.Function]:
        functions = {}
        for item in items:
            if item.kind != "type":
                self.scanner.open(item.start, item.end)
                name, function = self._parse_def() if item.kind == "def" else self._parse_bare()
                self._expect_end()
                self.expressions.scopes.finish(function)
                functions[name] = function
        return functions

    def settle_release(self, stated: float) -> None:
        """What some calls mean depends on the TVM that printed them, which any line may show."""
        release = infer_release(list(self.expressions.operator_calls), stated)
        for call in self.expressions.operator_calls.values():
            if isinstance(call, graph.Call):
                restore_old_meaning(call, release)

    def _expect_end(self) -> None:
        if self.scanner.kind != "end":
            raise self.scanner.unexpected("`def`, `type` or the end of the program")

    def _parse_type_definition(self, owners: dict[str, str]) -> ir.TypeDef:
        scanner = self.scanner
        scanner.accept("extern")
        scanner.expect("type")
        origin = scanner.here()
        name = scanner.expect_name("the name of the type")
        params, _ = self.types.parse_optional_generics()
        constructors = []
        if scanner.accept("{"):
            constructors = scanner.separated(lambda: self._parse_constructor(name, owners), "}")
        self.types.type_params.clear()
        return ir.TypeDef(name, params, tuple(constructors), origin)

    def _parse_constructor(self, owner: str, owners: dict[str, str]) -> ir.Constructor:
        scanner = self.scanner
        if scanner.token in owners:
            message = f"{scanner.token} is already a constructor of {owners[scanner.token]}"
            raise scanner.error(message, code="duplicate")
        name = scanner.expect_name("a constructor")
        owners[name] = owner
        fields = scanner.bracketed(self.types.parse_type, ")") if scanner.token == "(" else []
        return ir.Constructor(name, tuple(fields))

    def _parse_def(self) -> tuple[str, graph.Function]:
        scanner = self.scanner
        scanner.expect("def")
        if scanner.kind != "global":
            raise scanner.unexpected("a function's name, such as @main")
        origin = scanner.here()
        name = scanner.unquote(scanner.advance()[1:])
        if scanner.token == "=":
            raise RelayError(f"@{name} is not a Relay function", origin, code="unsupported")
        return name, self.expressions.parse_function(origin)

    def _parse_bare(self) -> tuple[str, graph.Function]:
        origin = self.scanner.here()
        body = self.expressions.parse_block()
        if isinstance(body, graph.Function):
            return "main", body
        return "main", graph.Function((), body, origin=origin)
