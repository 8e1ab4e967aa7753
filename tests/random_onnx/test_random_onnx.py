import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from . import sweep
from .graphs import Graph
from .sweep import RECIPES, compare, generate


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_agrees_with_onnx_runtime(seed):
    compare(seed)


def test_a_seed_gives_one_graph():
    assert generate(7).finish()[0] == generate(7).finish()[0] != generate(8).finish()[0]


def test_onnx_runtime_accepts_every_recipe():
    """One that it always refused would be left out of the sweep in silence."""
    unused = [r.__name__ for r in RECIPES if not any(Graph(s).attempt(r) for s in range(100))]
    assert unused == []


def test_a_wrong_result_is_noticed(monkeypatch):
    def negating(seed):
        graph = Graph(seed)
        graph.add("Neg", graph.fresh(2, "float32"))
        graph.nodes[0].op_type = "Abs"  # After ONNX Runtime has given its results.
        return graph

    monkeypatch.setattr(sweep, "generate", negating)
    assert sweep.outcome(0)[0] == "wrong"
