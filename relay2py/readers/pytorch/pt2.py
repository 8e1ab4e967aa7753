"""Loading a `.pt2` file without the code that it can carry.

`torch.export.load` unpickles sample inputs and some weights, evaluates each symbolic extent as
Python, imports the modules that container types name, loads compiled libraries, and pastes names
and guards into generated source. So it is given a copy that holds only a vetted graph and raw
tensors, and that takes and returns flat tuples.
"""

from __future__ import annotations

import ast
import io
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relay2py.base.extras import import_extra
from relay2py.ir import Origin, RelayError, Source

torch = import_extra("torch", "reading a .pt2 file")

_GRAPH = "models/model.json"
_TABLES = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_MARKERS = ("archive_format", "archive_version", "byteorder", ".data/version")
_RAW_TENSOR = re.compile(r"(weight|tensor)_\d+")
_NAME = re.compile(r"[\w .+@-]*")
_TARGET = re.compile(
    r"torch\.ops\.(?!aten\.(from_file|save)\b)\w+\.\w+(\.\w+)?"
    r"|torch\.sym_\w+|torch\._sym_sqrt|math\.(trunc|floor|ceil|sqrt)"
    r"|_operator\.(getitem|add|sub|mul|floordiv|truediv|mod|pow|neg|pos|eq|ne|[lg][te]"
    r"|and_|or_|[lr]shift)"
)
# The classes of SymPy and PyTorch that an extent is written with.
_ARITHMETIC = re.compile(
    r"Add|Mul|Pow|Mod|PythonMod|(Floor|Ceil|Clean|IntTrue|FloatTrue)Div|M(ax|in)|Abs|floor|ceiling"
    r"|(Floor|Ceil|Trunc|Round)ToInt|ToFloat|TruncToFloat|PowByNatural|FloatPow|[LR]Shift|Identity"
    r"|(Une|E)quality|(Strict)?(Less|Greater)Than|Eq|Ne|And|Or|Not|Integer|Rational|Float|Symbol"
    r"|Piecewise|ExprCondPair|Where|true|false|oo|int_oo|[a-z]{1,3}\d+"
)
_LITERAL = re.compile(r"[a-z]{1,3}\d+|-?[\d.]+(e[+-]?\d+)?")  # A symbol's name, or a float.
_SYNTAX = (ast.Expression, ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Load)
_SYNTAX += (ast.operator, ast.unaryop, ast.cmpop)  # type: ignore[assignment]


class _Unsafe(Exception):
    """Says what the file has that could run."""


def load_pt2(path: Path) -> Any:
    """The `ExportedProgram` that `torch.export.save` wrote."""
    origin = Origin(Source(str(path)))
    try:
        with zipfile.ZipFile(path) as archive:
            copy = _inert_copy(archive)
        return torch.export.load(copy)
    except _Unsafe as error:
        message = f"this .pt2 file has {error}, and loading that can run any code"
        hint = "if you trust the file, give relay2py.convert the result of torch.export.load"
        raise RelayError(message, origin, code="format", hint=hint) from None
    except Exception as error:
        message = f"cannot read this .pt2 file: {type(error).__name__}: {error}"
        raise RelayError(message, origin, code="pytorch") from error


def _inert_copy(archive: zipfile.ZipFile) -> io.BytesIO:
    members = {name.partition("/")[2]: name for name in archive.namelist()}
    if _GRAPH not in members and "archive_format" in members:
        raise _Unsafe("compiled code or named models in place of one exported program")
    if not all(name in members for name in (_GRAPH, *_TABLES)):
        raise _Unsafe("pickled weights, as older versions of PyTorch wrote them")
    documents = {name: json.loads(archive.read(members[name])) for name in (_GRAPH, *_TABLES)}
    raw = [name for name in _MARKERS if name in members]
    for table in _TABLES:
        for name, entry in documents[table]["config"].items():
            if entry["use_pickle"] or not _RAW_TENSOR.fullmatch(entry["path_name"]):
                raise _Unsafe(f"a pickled object, {name!r}")
            raw.append(f"{table.rpartition('/')[0]}/{entry['path_name']}")
    _simplify(documents[_GRAPH])
    for document in documents.values():
        _vet(document)
    _flatten_signature(documents[_GRAPH]["graph_module"])

    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as written:
        for name in dict.fromkeys(raw):
            written.writestr(f"model/{name}", archive.read(members[name]))
        for name, document in documents.items():
            written.writestr(f"model/{name}", json.dumps(document))
        written.writestr("model/data/sample_inputs/model.pt", b"")
    copy.seek(0)
    return copy


def _simplify(program: dict[str, Any]) -> None:
    """Drop what a conversion does not need, which then needs no vetting."""
    # Given the range of a derived extent, such as `2*s0`, PyTorch cannot decompose what it loads.
    ranges = {key: each for key, each in program["range_constraints"].items() if key.isidentifier()}
    program.update(guards_code=[], torch_version="", range_constraints=ranges)
    program["graph_module"].update(module_call_graph=[], treespec_namedtuple_fields={})
    for part in _objects(program):
        if isinstance(part.get("metadata"), dict):
            part["metadata"] = {}


def _objects(document: object) -> Iterator[dict[str, Any]]:
    pending = [document]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            yield part
            pending += part.values()
        elif isinstance(part, list):
            pending += part


def _vet(document: object) -> None:
    for part in _objects(document):
        for key, value in part.items():
            texts = [v for v in (value if isinstance(value, list) else [value]) if type(v) is str]
            if key == "expr_str":
                if not _is_extent(value):
                    raise _Unsafe(f"the extent {value!r}")
            elif key in ("target", "as_operator") and not _TARGET.fullmatch(value):
                raise _Unsafe(f"a call of {value!r}")
            elif key not in ("as_string", "as_strings"):  # These stay data.
                for name in (key, *texts):
                    if not _NAME.fullmatch(name):
                        raise _Unsafe(f"the name {name!r}")


def _is_extent(text: str) -> bool:
    """Whether evaluating it can only do arithmetic on symbols."""
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except SyntaxError:
        return False
    for node in nodes:
        if isinstance(node, ast.Name):
            is_plain = bool(_ARITHMETIC.fullmatch(node.id))
        elif isinstance(node, ast.Constant):
            is_plain = not isinstance(node.value, str) or bool(_LITERAL.fullmatch(node.value))
        else:
            is_plain = isinstance(node, _SYNTAX)
        if not is_plain:
            return False
    return "#" not in text and text.isprintable()


def _flatten_signature(module: dict[str, Any]) -> None:
    trees, signature = torch.utils._pytree, module["signature"]
    given = [s for s in signature["input_specs"] if "user_input" in s or "constant_input" in s]
    inputs = [next(part["name"] for part in _objects(spec) if "name" in part) for spec in given]
    outputs = [0 for spec in signature["output_specs"] if "user_output" in spec]
    call = {
        "inputs": [],
        "outputs": [],
        "in_spec": trees.treespec_dumps(trees.tree_structure((tuple(inputs), {}))),
        "out_spec": trees.treespec_dumps(trees.tree_structure(tuple(outputs))),
        "forward_arg_names": inputs,
    }
    module["module_call_graph"] = [{"fqn": "", "signature": call}]
