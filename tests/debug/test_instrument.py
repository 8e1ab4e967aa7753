import gc
import importlib.util
import traceback
import weakref

import numpy as np
import pytest
from support import compile_text

import relay2py
from relay2py import Instrument, RelayError

TEXT = """def @main(%x: Tensor[(3), float32]) {
  %4 = negative(%x);
  %5 = add(%4, %x);
  negative(%5)
}"""
X = np.float32([1, 2, 3])


class Log(Instrument):
    def __init__(self):
        self.calls = []

    def before(self, call):
        self.calls.append((call.name, call.ordinal, *call.operators[0]))
        self.registered = call.registered


class Replace(Instrument):
    def __init__(self, value):
        self.value = value

    def after(self, call, result):
        return self.value if call.operators[0].label == "%4" else None


CALLS = [
    ("negative", 0, "%4", "negative", 2),
    ("add", 0, "%5", "add", 3),
    ("negative", 1, "", "negative", 4),
]


def test_instruments_nest_and_replace_results():
    module = compile_text(TEXT, level=0)
    with Log().attach(module) as log, Replace(10 * X).attach(module):
        assert module.main(X).numpy().tolist() == [-11, -22, -33]
    assert log.calls == CALLS
    assert f'_negative = program.kernel("{log.registered}"' in module.__source__


def test_an_imported_module(tmp_path):
    path = relay2py.convert(relay2py.parse(TEXT), tmp_path / "stored.py", opt_level=0)
    spec = importlib.util.spec_from_file_location("stored", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with Log().attach(module) as log:
        module.main(X)
    assert log.calls == CALLS


def test_nothing_is_left_behind_even_by_an_error():
    module = compile_text(TEXT, level=0)
    module.warm_up()
    before, log = dict(vars(module)), Log()
    gc.disable()
    try:
        with pytest.raises(KeyError), log.attach(module):
            module.main(X)
            raise KeyError
        alive = weakref.ref(log)
        del log
        assert alive() is None
    finally:
        gc.enable()
    assert vars(module) == before


def test_a_replacement_of_another_type_is_an_error():
    module = compile_text(TEXT, level=0)
    with Replace(X[:2]).attach(module), pytest.raises(RelayError, match="new result of negative"):
        module.main(X)


def test_a_traceback_shows_the_generated_source_and_the_relay_line():
    module = compile_text("def @main(%a: int32, %b: int32) {\n  divide(%a, %b)\n}")
    with Log().attach(module), pytest.raises(RelayError) as caught:
        module.main(1, 0)
    assert caught.value.line == 2
    assert "return divide(a, b)" in "".join(traceback.format_exception(caught.value))
