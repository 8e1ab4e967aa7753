"""Putting the page together, for `inspect`, `profile` and `debug`."""

from __future__ import annotations

import base64
import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from html import escape
from importlib import resources
from string import Template

from relay2py import driver, ir
from relay2py.base.depth import deep_recursion
from relay2py.debug.diagnosis import Diagnosis
from relay2py.debug.listings import kernel_text, spec_of
from relay2py.debug.page import code
from relay2py.debug.page.drawing import Heat, draw
from relay2py.debug.page.graph import Graph, Node
from relay2py.debug.profiler import Profile
from relay2py.emit import Settings, emit
from relay2py.emit.comments import file_name
from relay2py.harness.case import Case, Site, sites_of
from relay2py.harness.labels import with_keys
from relay2py.ir.printer import print_module
from relay2py.runtime import manifest

MAX_TIR_LINES = 300  # Unrolled loops run to thousands.
MAX_RANKED = 8
ERROR_DECADES = 7  # An error of 1e-7 is the palest.


def inspection_page(checked: driver.Checked) -> str:
    return _page(replace(checked, module=with_keys(checked.module)), "", lambda _: None, "")


def profile_page(profile: Profile) -> str:
    seconds = profile.site_seconds
    longest = max(seconds.values(), default=0.0) or 1.0

    def heat(node: Node) -> Heat | None:
        if node.site is None or (own := seconds.get(node.site.index)) is None:
            return None
        return Heat(own / longest, f"{own * 1e3:.2f} ms" if own >= 1e-4 else f"{own * 1e6:.1f} µs")

    assert isinstance(profile.case, Case), "a generated module has no graph"
    return _page(profile.case.checked, str(profile), heat, "Slowest")


def diagnosis_page(diagnosis: Diagnosis) -> str:
    blamed = {finding.origin.label: finding.kind for finding in reversed(diagnosis.findings)}

    def heat(node: Node) -> Heat | None:
        labels = [origin.label for origin in node.origins]
        if kinds := [blamed[label] for label in labels if label in blamed]:
            return Heat(1.0, kinds[0])
        errors = [diagnosis.value_errors[key] for key in labels if key in diagnosis.value_errors]
        if node.site and node.site.index in diagnosis.site_errors:
            errors.append(diagnosis.site_errors[node.site.index])
        if not errors:
            return None
        level = 1 + math.log10(max(*errors, 1e-30)) / ERROR_DECADES
        return Heat(min(max(level, 0.0), 0.9), f"{max(errors):.1e}")

    return _page(diagnosis.case.checked, str(diagnosis), heat, "Largest errors")


def _page(
    checked: driver.Checked, report: str, heat: Callable[[Node], Heat | None], ranking: str
) -> str:
    options, lowered = checked.options, driver.lower(checked)
    settings = Settings(options.mode, f"{checked.name}.weights")
    emitted = emit(lowered, settings)
    sites = list(sites_of(emitted).values())
    with deep_recursion():
        graph = Graph(lowered, sites)
    heats = {number: found for number, node in enumerate(graph.nodes) if (found := heat(node))}
    kernels = len({site.wrapper.name for site in sites})
    counts = f"{len(sites)} calls of {kernels} kernels at -O{options.opt_level}"
    first, _, rest = report.partition("\n")
    script = _asset("page.js")
    return Template(_asset("page.html")).substitute(
        title=escape(file_name(checked.module.source)),
        summary=escape(first or counts),
        report=escape(f"{counts}\n{rest}"),
        ranking=_ranking(ranking, graph, heats),
        graph=draw(graph, heats),
        relay=_relay(checked.module, graph),
        python=_python(emitted.source, graph),
        kernels=_kernels(graph, options),
        style=_asset("page.css") + code.styles(),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _ranking(heading: str, graph: Graph, heats: dict[int, Heat]) -> str:
    hottest = sorted(heats, key=lambda number: -heats[number].level)[:MAX_RANKED]
    buttons = [
        f'<button data-nodes="{n}">{escape(graph.nodes[n].title)} <b>{heats[n].text}</b></button>'
        for n in hottest
    ]
    return f"<nav>{heading}: {' '.join(buttons)}</nav>" if buttons else ""


def _relay(module: ir.Module, graph: Graph) -> str:
    """The user's own text; or else the program printed, whose lines are found by their labels."""
    source, printed = module.source, {}
    if source and source.text:
        text = source.text.partition("#[metadata]")[0]
    else:
        text = print_module(module, metadata=False)
        for number, line in enumerate(text.split("\n"), 1):
            if found := re.match(r"\s*(?:let )?(%[\w.]+)", line):
                printed[found[1]] = number
    nodes = defaultdict(list)
    for number, node in enumerate(graph.nodes):
        lines = [printed.get(o.label) or (o.source is source and o.line) for o in node.origins]
        for own in dict.fromkeys(filter(None, lines)):
            nodes[int(own)].append(number)
    return code.listing(text, "relay", nodes)


def _by_wrapper(graph: Graph) -> dict[str, list[tuple[int, Site]]]:
    """The nodes that call each wrapper, in the order of the Python text."""
    sites = [(number, node.site) for number, node in enumerate(graph.nodes) if node.site]
    found = defaultdict(list)
    for number, site in sorted(sites, key=lambda pair: pair[1].index):
        found[site.wrapper.name].append((number, site))
    return found


def _python(text: str, graph: Graph) -> str:
    wrappers = manifest.parse(text, "the module").wrappers
    nodes: dict[int, tuple[int, ...]] = {}
    for name, callers in _by_wrapper(graph).items():
        numbers = tuple(number for number, _ in callers)
        nodes.update(dict.fromkeys(wrappers[name].lines, numbers))
        for lines, number in zip(wrappers[name].calls, numbers):
            nodes.update(dict.fromkeys(lines, (number,)))
    return code.listing(text, "python", nodes)


def _kernels(graph: Graph, options: driver.Options) -> str:
    """As templates, which cost the browser nothing until one is chosen."""
    templates = []
    for name, callers in _by_wrapper(graph).items():
        text = kernel_text(spec_of(callers[0][1].wrapper, options), "scheduled")
        lines = re.sub(r"T\.int64\((-?\d+)\)", r"\1", text).split("\n")  # Every index is one.
        if len(lines) > MAX_TIR_LINES:
            lines[MAX_TIR_LINES:] = [f"# The rest: inspect --kernel {name} --form scheduled"]
        numbers = " ".join(str(number) for number, _ in callers)
        listing = code.listing("\n".join(lines), "python")
        templates.append(
            f'<template data-nodes="{numbers}" data-name="{escape(name)}">{listing}</template>'
        )
    return "\n".join(templates)
