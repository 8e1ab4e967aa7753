"""A generated module as data, read from its text without running any of it.

Nothing else looks into generated text. The module may have been edited, so the reader goes by the
calls that it makes of its `Program`, and passes over whatever else it finds.
"""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from relay2py.base.errors import RelayError
from relay2py.base.places import Place, Source
from relay2py.runtime.settings import Settings
from relay2py.runtime.spec import KernelSpec

_PROGRAM = re.compile(r"^\w+ = \w+\.Program\(\s*globals\(\)", re.MULTILINE)
_SEAL = "# If you edit this file, `convert` keeps a copy before replacing it. Checksum: "


@dataclass(frozen=True)
class EntryPoint:
    name: str  # In Python.
    params: dict[str, str]  # Each one's annotation, by its name in Relay.
    result: str


@dataclass(frozen=True)
class Wrapper:
    kernel: KernelSpec | None  # None where an edit has put other code in its place.
    lines: range
    calls: list[range]  # The lines of each call of it, in the file's order.


@dataclass
class Manifest:
    settings: Settings
    entries: dict[str, EntryPoint] = field(default_factory=dict)  # By their names in Relay.
    kernels: list[KernelSpec] = field(default_factory=list)
    wrappers: dict[str, Wrapper] = field(default_factory=dict)
    weights: tuple[str, str] | None = None  # Their folder, and their digest.
    packed: list[tuple[KernelSpec, int, str]] = field(default_factory=list)  # Weights, by position.
    imports: list[tuple[str, str]] = field(default_factory=list)  # Each a module and a function.
    origins: list[tuple] = field(default_factory=list)  # As `Origins` takes them.


def is_generated(text: str) -> bool:
    return bool(_PROGRAM.search(text))


def is_module(path: str | Path) -> bool:
    """Whether a path names a generated module."""
    path = Path(path)
    return path.suffix == ".py" and path.is_file() and is_generated(read_text(path))


def sealed(text: str) -> str:
    """A module's text, with the last line by which an edit shows."""
    return f"{text}\n{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:16]}\n"


def is_sealed(text: str) -> bool:
    """Format 1 has no checksum."""
    return _SEAL in text


def is_untouched(text: str) -> bool:
    return text == sealed(text.rpartition(f"\n{_SEAL}")[0])


def resealed(old: str, new: str) -> str:
    """`new`, which we made from `old`, shows an edit only if `old` did."""
    return sealed(new.rpartition(f"\n{_SEAL}")[0]) if is_untouched(old) else new


def read_text(path: Path) -> str:
    """As Python would decode it."""
    try:
        return importlib.util.decode_source(path.read_bytes())
    except OSError as error:
        raise RelayError(f"cannot read {path}: {error.strerror}", code="file") from None
    except (SyntaxError, UnicodeError) as error:
        raise RelayError(f"cannot read {path} as Python: {error}", code="file") from None


def read(path: Path) -> Manifest:
    return parse(read_text(path), str(path))


def parse(text: str, name: str) -> Manifest:
    source = Source(name, text)
    if not is_generated(text):
        hint = "pass the .py file that relay2py convert wrote"
        message = f"{name} is not a module that relay2py generated"
        raise RelayError(message, code="argument", hint=hint)
    try:
        tree = ast.parse(text)
    except SyntaxError as error:
        place = Place(source, error.lineno, error.offset or 0)
        raise RelayError(error.msg, place, code="python") from None
    return _Reader(tree, source).read()


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


class _Reader:
    def __init__(self, tree: ast.Module, source: Source) -> None:
        self._tree, self._source = tree, source
        self._handles: dict[str, KernelSpec] = {}
        self._relay_names: dict[str, str] = {}
        self._functions = {s.name: s for s in tree.body if isinstance(s, ast.FunctionDef)}

    def read(self) -> Manifest:
        manifest, program = None, ""
        for statement in self._tree.body:
            targets = getattr(statement, "targets", ())
            target = ast.unparse(targets[0]) if targets else ""
            try:
                match getattr(statement, "value", None):
                    case ast.Call(ast.Attribute(attr="Program")) as call if manifest is None:
                        keywords = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
                        manifest = Manifest(Settings.of(keywords, self._source.name))
                        program = target
                    case ast.Call(ast.Attribute(ast.Name(owner), method)) as call if manifest:
                        if owner == program:
                            self._note(manifest, method, call, target)
            except (ValueError, TypeError, LookupError):
                message = "an edit has left this statement without the plain values that it needs"
                place = Place(self._source, statement.lineno)
                raise RelayError(message, place, code="python") from None
        if manifest is None:
            raise RelayError(f"{self._source.name} makes no Program", code="argument")
        manifest.entries, manifest.wrappers = self._entries(program), self._wrappers(manifest)
        return manifest

    def _note(self, manifest: Manifest, method: str, call: ast.Call, target: str) -> None:
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        match method, call.args:
            case "kernel", args:
                name, text = map(ast.literal_eval, args)
                mode = manifest.settings.mode
                on_host = "host" in named and ast.literal_eval(named["host"])
                self._handles[target] = KernelSpec(name, text, mode.on_host if on_host else mode)
                manifest.kernels.append(self._handles[target])
            case "load_weights", [folder]:
                manifest.weights = ast.literal_eval(folder), ast.literal_eval(named["digest"])
            case "import_function", [module, name]:
                manifest.imports.append((ast.literal_eval(module), ast.literal_eval(name)))
            case "export", [ast.Dict(keys, values)]:
                pairs = zip(keys, values)
                self._relay_names = {ast.unparse(v): ast.literal_eval(k) for k, v in pairs if k}
            case "describe", _:
                manifest.origins = ast.literal_eval(named["origins"])
                for row in getattr(named.get("packed"), "elts", ()):
                    match row:
                        case ast.Tuple([ast.Name(handle), position, ast.Subscript(_, key)]):
                            slot, weight = ast.literal_eval(position), ast.literal_eval(key)
                            manifest.packed.append((self._handles[handle], slot, weight))

    def _entries(self, program: str) -> dict[str, EntryPoint]:
        entries = {}
        for name, function in self._functions.items():
            for decorator in function.decorator_list:
                if ast.unparse(getattr(decorator, "func", decorator)) != f"{program}.entry":
                    continue
                given = [ast.literal_eval(k.value) for k in getattr(decorator, "keywords", ())]
                names = given[0] if given else {}
                params = {names.get(p.arg, p.arg): _text(p.annotation) for p in function.args.args}
                entry = EntryPoint(name, params, _text(function.returns))
                entries[self._relay_names.get(name, name)] = entry
        return entries

    def _wrappers(self, manifest: Manifest) -> dict[str, Wrapper]:
        calls = defaultdict(list)
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                calls[node.func.id].append(_lines(node))
        wrappers = {}
        for name in dict.fromkeys(row[0] for row in manifest.origins):
            if function := self._functions.get(name):
                used = [node.id for node in ast.walk(function) if isinstance(node, ast.Name)]
                kernel = next((self._handles[n] for n in used if n in self._handles), None)
                in_order = sorted(calls[name], key=lambda lines: lines.start)
                wrappers[name] = Wrapper(kernel, _lines(function), in_order)
        return wrappers


def _text(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation) if annotation else "object"
