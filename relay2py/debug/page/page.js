"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const nodesOf = (element) => (element.dataset.nodes ?? element.dataset.node).split(" ");
const svg = one("svg");
let current = null;

function reveal(element, clickedPane) {
  const pane = element?.closest(".pane");
  if (!pane || pane === clickedPane) return;
  const inner = element.getBoundingClientRect();
  const outer = pane.getBoundingClientRect();
  pane.scrollTop += inner.top - outer.top - outer.height / 3;
  if (svg.contains(element)) {
    pane.scrollLeft += inner.left + inner.width / 2 - outer.left - pane.clientWidth / 2;
  }
}

// `line` is the Relay line of one operator inside the node's kernel.
function select(node, clickedPane, line) {
  current = node;
  for (const element of all(".selected, .exact")) element.classList.remove("selected", "exact");
  const box = one(`[data-node="${node}"]`);
  const relay = all(`#relay [data-nodes~="${node}"]`);
  const python = all(`#python [data-nodes~="${node}"]`);
  for (const element of [box, ...relay, ...python, ...all(`[data-ends~="${node}"]`)]) {
    element.classList.add("selected");
  }
  const exact = relay.find((element) => element.dataset.line === line);
  exact?.classList.add("exact");
  for (const element of [box, exact ?? relay[0], python[0]]) reveal(element, clickedPane);

  const kernel = one(`template[data-nodes~="${node}"]`);
  one("#kernel").textContent = kernel?.dataset.name ?? "";
  one("#tir .pane").replaceChildren(kernel?.content.cloneNode(true) ?? "");
}

// Where several nodes fit, each click or search takes the next.
const next = (nodes) => nodes[(nodes.indexOf(current) + 1) % nodes.length];

document.addEventListener("click", ({ target }) => {
  const linked = target.closest("[data-node], [data-nodes]");
  if (getSelection().toString()) return;
  if (linked) {
    const line = target.closest("#relay [data-line], #graph [data-line]")?.dataset.line;
    select(next(nodesOf(linked)), linked.closest(".pane"), line);
  } else if (target.closest("#tir .code")) {
    select(current, one("#tir .pane"));
  }
});

one("#find").addEventListener("keydown", ({ key, target }) => {
  const wanted = target.value.trim();
  if (key !== "Enter" || !wanted) return;
  const rows = all(".node text, #relay [data-nodes]");
  const named = rows.filter((row) => row.textContent.trim().split(" ")[0] === wanted);
  const found = named.length ? named : rows.filter((row) => row.textContent.includes(wanted));
  const nodes = new Set(found.flatMap((row) => nodesOf(row.closest("[data-node], [data-nodes]"))));
  if (nodes.size) select(next([...nodes]), null, named[0]?.dataset.line);
});

function zoom(factor) {
  for (const side of ["width", "height"]) svg.setAttribute(side, svg.getAttribute(side) * factor);
  reveal(one(".node.selected"));
}
one("#smaller").addEventListener("click", () => zoom(0.8));
one("#larger").addEventListener("click", () => zoom(1.25));

const room = (one("#graph .pane").clientWidth - 4) / svg.getAttribute("width");
zoom(Math.min(1, Math.max(room, 0.7)));
const first = one("nav button") ?? one(".node.kernel");
if (first) select(nodesOf(first)[0]);
