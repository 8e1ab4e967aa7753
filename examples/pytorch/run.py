"""A Relay program as a layer of a PyTorch model: called, compiled, saved and loaded."""

import io

import torch

import relay2py
from relay2py.torch import RelayModule

PROGRAM = """
def @main(%x: Tensor[(2, 8), float32], %weight: Tensor[(4, 8), float32]) {
  nn.relu(nn.dense(%x, %weight))
}"""

x, weight = torch.randn(2, 8), torch.randn(4, 8)
layer = RelayModule(relay2py.parse(PROGRAM), params={"weight": weight})
model = torch.nn.Sequential(layer, torch.nn.Softmax(dim=1))

file = io.BytesIO()
torch.save(model, file)
file.seek(0)
loaded = torch.load(file, weights_only=False)
compiled = torch.compile(model, fullgraph=True, backend="aot_eager")

for form in (model, loaded, compiled):
    torch.testing.assert_close(form(x), torch.relu(x @ weight.T).softmax(dim=1))
print("relay2py and PyTorch agree")
