"""A program at each stage of its way, and a kernel in each of its forms, as text."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict

from tvm import te

from relay2py import driver, ir
from relay2py.emit.comments import comment
from relay2py.emit.wrappers import Wrapper
from relay2py.harness.case import Site, sites_of
from relay2py.harness.stored import Stored, stored_sites
from relay2py.harness.tables import table
from relay2py.ir import walk
from relay2py.ir.literals import spell_name
from relay2py.ir.printer import print_function, print_module
from relay2py.kernels import codegen
from relay2py.kernels.compiler import lower_kernel, read_kernel, symbols
from relay2py.kernels.dataflow import Dataflow
from relay2py.passes.pipeline import passes
from relay2py.runtime.jit import records, targets
from relay2py.runtime.spec import KernelSpec

MAX_PARAMS = 12


def overview(checked: driver.Checked) -> str:
    """The signatures, how often each operator occurs, and the kernels."""
    module = checked.module
    values = [binding.value for binding in walk.all_bindings(*walk.bodies(module))]
    counts = Counter(value.op for value in values if isinstance(value, ir.Call))
    constants = {a for a in walk.all_atoms(*walk.bodies(module)) if isinstance(a, ir.Constant)}
    kernels = _kernels(checked)
    rows = [
        [name, str(len(sites)), comment([o for site in sites for o in site.origins])]
        for name, sites in kernels.items()
    ]
    totals = (
        f"{counts.total()} operators in {len(kernels)} kernels at -O{checked.options.opt_level}, "
        f"with {sum(constant.data.nbytes for constant in constants):,} bytes of constants"
    )
    signatures = "\n".join(_signature(name, f) for name, f in module.functions.items())
    return "\n\n".join([signatures, totals, *_tables(counts, rows)])


def stored_overview(stored: Stored) -> str:
    """The same for a generated module, from its manifest."""
    found, sites = stored.manifest, defaultdict(list)
    for site in stored_sites(found).values():
        sites[site.name].append(site)
    counts = Counter(o.op for own in sites.values() for site in own for o in site.origins)
    rows = [
        [name, str(len(own)), comment([o for site in own for o in site.origins])]
        for name, own in sites.items()
    ]
    signatures = [
        f"def {entry.name}({', '.join(map(': '.join, entry.params.items()))}) -> {entry.result}"
        for entry in found.entries.values()
    ]
    totals = (
        f"{counts.total()} operators in {len(found.kernels)} kernels at "
        f"-O{found.settings.mode.level}, from {found.settings.source}, in format "
        f"{found.settings.format}"
    )
    return "\n\n".join(["\n".join(signatures), totals, *_tables(counts, rows)])


def _tables(counts: Counter[str], kernels: list[list[str]]) -> list[str]:
    operators = [[op, str(count)] for op, count in counts.most_common()]
    return [
        table(["operator", ">count"], operators),
        table(["kernel", ">sites", "source"], kernels),
    ]


def _signature(name: str, function: ir.Function) -> str:
    params = [f"%{spell_name(param.name)}: {param.type}" for param in function.params]
    if len(params) > MAX_PARAMS:
        params[MAX_PARAMS:] = [f"and {len(params) - MAX_PARAMS} more"]
    return f"def @{spell_name(name)}({', '.join(params)}) -> {function.result}"


def _kernels(checked: driver.Checked) -> dict[str, list[Site]]:
    kernels = defaultdict(list)
    for site in sites_of(driver.generate(checked, f"{checked.name}.weights")).values():
        kernels[site.wrapper.name].append(site)
    return kernels


def stage_names(level: int) -> list[str]:
    return ["checked", *passes(level), "python"]


def stage_text(checked: driver.Checked, stage: str) -> str:
    level = checked.options.opt_level
    if stage not in stage_names(level):
        hint = f"the stages are {', '.join(stage_names(level))}"
        raise ir.RelayError(f"there is no stage {stage} at -O{level}", code="argument", hint=hint)
    if stage == "python":
        return driver.generate(checked, f"{checked.name}.weights").source
    module = checked.module if stage == "checked" else driver.lower(checked, stage)
    return print_module(module, metadata=False, types=True)


def find_kernel(checked: driver.Checked, name: str) -> KernelSpec:
    """By its wrapper's name, its registered name, or a value that it computes."""
    found = {}
    for sites in _kernels(checked).values():
        wrapper = sites[0].wrapper
        labels = [origin.label for site in sites for origin in site.origins]
        spec = spec_of(wrapper, checked.options)
        found.update(dict.fromkeys([*labels, wrapper.name, wrapper.registered], spec))
    return _chosen(found, name)


def find_stored_kernel(stored: Stored, name: str) -> KernelSpec:
    found = {spec.name: spec for spec in stored.manifest.kernels}
    for site in stored_sites(stored.manifest).values():
        if site.spec:
            found.update(dict.fromkeys([*[o.label for o in site.origins], site.name], site.spec))
    return _chosen(found, name)


def _chosen(found: dict[str, KernelSpec], name: str) -> KernelSpec:
    if name not in found:
        hint = ir.nearest(name, found) or "`relay2py inspect MODEL` lists the kernels"
        raise ir.RelayError(f"there is no kernel {name}", code="argument", hint=hint)
    return found[name]


def spec_of(wrapper: Wrapper, options: driver.Options) -> KernelSpec:
    return KernelSpec(wrapper.registered, print_function(wrapper.kernel), options.mode)


def _gpu_text(spec: KernelSpec, kernel: ir.Function, form: str) -> str:
    from relay2py.kernels.cuda import compiler

    if form != "scheduled":
        spec.mode.require_cpu(f"the form {form}", "scheduled shows a kernel's CUDA")
    return compiler.lower_kernel(kernel, spec.mode, spec.name).source


def kernel_text(spec: KernelSpec, form: str) -> str:
    """`tir` is the operators' plain definition, and `scheduled` the loops that are compiled."""
    if form == "relay":
        return textwrap.dedent(spec.text).lstrip()
    kernel = read_kernel(spec)
    if form == "tir":
        flow = Dataflow(kernel, spec.mode, None)
        outputs = [te.compute(t.shape, t, "copy") if _is_input(t) else t for t in flow.outputs]
        return te.create_prim_func([*flow.inputs, *outputs]).script()
    if spec.mode.is_gpu:
        return _gpu_text(spec, kernel, form)
    cpu = targets.resolve(spec.mode.target)
    functions = symbols(
        spec.name, lower_kernel(kernel, spec.mode, cpu, records.tuning_of(spec, cpu))
    )
    if form == "scheduled":
        named = [f.with_attr("global_symbol", name) for name, f in functions.items()]
        return "\n\n".join(function.script() for function in named)
    return codegen.build(functions, cpu).inspect_source("ll" if form == "llvm" else "s")


def _is_input(tensor: te.Tensor) -> bool:
    return isinstance(tensor.op, te.PlaceholderOp)
