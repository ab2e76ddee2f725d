// Builds the report from `data`. Text enters the page only as text nodes.
const find = (selector) => document.querySelector(selector);
const nodes = data.nodes;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function add(parent, tag, text = "", attributes = {}) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

// Blue within the bound and red past it, darker as the ratio grows: [background, text].
function colours(ratio, status = ratio > 1 ? "fail" : "pass") {
  const power = Math.log10(Math.min(Math.max(ratio, 0.01), 1e4));
  if (status === "pass") return [`hsl(205 65% ${78 - 9 * power}%)`, "#1c2430"];
  if (status === "suspect") return ["#f6c744", "#1c2430"];
  return [`hsl(${22 - 5.5 * power} 82% ${66 - 9 * power}%)`, power < 1.8 ? "#1c2430" : "#fff"];
}

function paint(element, result) {
  if (result) [element.style.background, element.style.color] = colours(...result);
}

const gravity = (result) =>
  result ? 1e3 * ["pass", "suspect", "fail"].indexOf(result[1]) + Math.log1p(result[0]) : -1;
const worst = (node) => (gravity(node.backward) > gravity(node.forward) ? node.backward : node.forward);
const figure = ([ratio]) => (ratio >= 1e30 ? "\u221e" : ratio < 1000 ? ratio.toFixed(2) : ratio.toExponential(1));

function drawHeatMap(parent, { cells, tile, caption }) {
  const holder = add(parent, "figure");
  const [rows, columns] = [cells.length, cells[0].length];
  const [width, height] = [Math.min(24, Math.floor(480 / columns)), Math.min(24, Math.floor(192 / rows))];
  const canvas = add(holder, "canvas", "", { width: columns * width, height: rows * height });
  const context = canvas.getContext("2d");
  cells.forEach((row, y) =>
    row.forEach((power, x) => {
      context.fillStyle = power === null ? "#fff" : colours(10 ** power)[0];
      context.fillRect(x * width, y * height, width, height);
    }),
  );
  context.fillStyle = "#1c2430";
  for (let y = tile?.[0]; y < rows; y += tile[0]) context.fillRect(0, y * height, canvas.width, 1);
  for (let x = tile?.[1]; x < columns; x += tile[1]) context.fillRect(x * width, 0, 1, canvas.height);
  add(holder, "figcaption", `Error over bound in ${caption}`);
}

function showFindings() {
  const findings = find("#findings");
  const link = (parent, failure) => {
    const button = add(parent, "button", failure.node);
    button.onclick = () => {
      choose(failure.place);
      find("#nodes").scrollIntoView();
    };
    parent.append(` (${failure.op}, ${failure.phase})`);
  };
  const fold = (title, open) => {
    const details = add(findings, "details", "", open ? { open: "" } : {});
    add(details, "summary", title);
    return details;
  };
  if (data.error) add(findings, "pre", data.error);
  let parent = findings;
  data.failures.forEach((failure, index) => {
    if (index === 2) parent = fold(counted(data.failures.length - 2, "more failure"));
    const card = add(parent, "article");
    const text = add(card, "div");
    link(add(text, "h2"), failure);
    if (failure.map || failure.cause !== "unknown") add(text, "p", `Cause: ${failure.cause}`, { class: "cause" });
    add(text, "p", failure.message[0].toUpperCase() + failure.message.slice(1) + ".");
    add(text, "p", failure.detail);
    if (failure.repro) add(add(text, "p", "To reproduce: ", { class: "quiet" }), "code", `python ${failure.repro}`);
    if (failure.map) drawHeatMap(card, failure.map);
  });
  if (!data.warnings.length) return;
  const list = add(fold(counted(data.warnings.length, "warning"), data.warnings.length < 4), "ul");
  for (const warning of data.warnings) add(list, "li", warning);
}

// Each layer's relative errors, on a logarithmic axis.
function drawCosts() {
  const isDrawn = (value) => typeof value === "number" && value > 0;
  const powers = data.costs.flatMap((row) => row.slice(1)).filter(isDrawn).map(Math.log10);
  if (!powers.length) return;
  find("#costs").hidden = false;
  const svg = find("#costs svg");
  const [low, high] = [Math.floor(Math.min(...powers)), Math.floor(Math.max(...powers)) + 1];
  const x = (index) => 90 + (620 * index) / (data.costs.length - 1);
  const y = (power) => 190 - (180 * (power - low)) / (high - low);
  for (let power = low; power <= high; power++) {
    add(svg, "path", "", { d: `M50 ${y(power)}H750` });
    add(svg, "text", `1e${power}`, { x: 44, y: y(power) + 4, "text-anchor": "end" });
  }
  data.costs.forEach(([layer], index) => {
    const label = layer.split(".").at(-1);
    if (index % Math.ceil(data.costs.length / 40) === 0 || isNaN(label)) add(svg, "text", label, { x: x(index), y: isNaN(label) ? 218 : 206, "text-anchor": "middle" });
  });
  [["weights", "#c77700"], ["result", "#1d6fa5"]].forEach(([title, colour], series) => {
    const points = data.costs.map((row, index) => [row[0], row[series + 1], x(index)]).filter(([, value]) => isDrawn(value));
    add(svg, "polyline", "", { points: points.map(([, value, at]) => `${at},${y(Math.log10(value))}`).join(" "), fill: "none", stroke: colour });
    for (const [layer, value, at] of points) {
      add(add(svg, "circle", "", { cx: at, cy: y(Math.log10(value)), r: 3, fill: colour }), "title", `${layer}, ${title}: ${value.toExponential(1)}`);
    }
    add(svg, "text", title, { x: 756, y: 20 + 16 * series, fill: colour });
  });
}

// An op stands one row below its lowest input, and a leaf just above its first use. Each takes the
// leftmost lane that no edge passing by has claimed.
function layOut() {
  for (const node of nodes) {
    node.row = node.inputs.reduce((row, input) => Math.max(row, nodes[input].row + 1), 0);
    node.users = [];
    for (const input of node.inputs) nodes[input].users.push(node);
  }
  for (const node of nodes.slice().reverse()) {
    const rows = node.users.map((user) => user.row).sort((a, b) => a - b);
    if (rows.length) node.row = rows[0] - 1;
    node.until = rows.length ? rows.at(-1) : node.row + 1;
  }
  const busyUntil = [];
  const leavesLast = (node) => (node.inputs.length ? 0 : 1);
  for (const node of nodes.slice().sort((a, b) => a.row - b.row || leavesLast(a) - leavesLast(b))) {
    const free = (lane) => busyUntil[lane] <= node.row;
    node.lane = node.inputs.map((input) => nodes[input].lane).filter(free).sort((a, b) => a - b)[0];
    node.lane ??= busyUntil.findIndex((_, lane) => free(lane));
    if (node.lane < 0) node.lane = busyUntil.length;
    busyUntil[node.lane] = node.until;
    [node.x, node.y] = [12 + 142 * node.lane, 12 + 50 * node.row];
  }
}

function drawGraph() {
  const svg = find("#graph svg");
  const extent = (axis) => nodes.reduce((most, node) => Math.max(most, node[axis]), 0);
  svg.setAttribute("width", extent("x") + 144);
  svg.setAttribute("height", extent("y") + 44);
  const edge = (from, to) =>
    `M${from.x + 66} ${from.y + 32}V${to.y - 18}C${from.x + 66} ${to.y - 6} ${to.x + 66} ${to.y - 12} ${to.x + 66} ${to.y}`;
  const shortened = (text) => (text.length > 20 ? "\u2026" + text.slice(-19) : text);
  for (const node of nodes) add(svg, "path", "", { d: node.inputs.map((input) => edge(nodes[input], node)).join("") });
  nodes.forEach((node, index) => {
    const [fill, ink] = worst(node) ? colours(...worst(node)) : ["#fff", "#5a6473"];
    node.box = add(svg, "g", "", { transform: `translate(${node.x} ${node.y})`, fill: ink, "text-anchor": "middle" });
    add(node.box, "title", node.name);
    add(node.box, "rect", "", { width: 132, height: 32, rx: node.inputs.length ? 4 : 16, fill });
    add(node.box, "text", shortened(node.name), { x: 66, y: 13, "font-weight": node.inputs.length ? 600 : 400 });
    add(node.box, "text", shortened(node.inputs.length ? node.op : `[${node.shape.join(", ")}]`), { x: 66, y: 26 });
    node.box.onclick = () => choose(index);
  });
}

// Where nodes outnumber pixels, the gravest is drawn last, so that no culprit is hidden.
function drawStrip() {
  const strip = find("#strip");
  strip.width = 1000;
  const context = strip.getContext("2d");
  const step = strip.width / nodes.length;
  for (const [index, node] of [...nodes.entries()].sort((a, b) => gravity(worst(a[1])) - gravity(worst(b[1])))) {
    context.fillStyle = worst(node) ? colours(...worst(node))[0] : "#fff";
    context.fillRect(Math.min(Math.floor(index * step), strip.width - 3), 0, Math.max(3, Math.ceil(step)), 1);
  }
  strip.onclick = (event) => choose(Math.floor((event.offsetX / strip.clientWidth) * nodes.length));
}

function drawTable() {
  const body = find("tbody");
  nodes.forEach((node, index) => {
    node.index = index;
    node.line = add(body, "tr");
    for (const text of [index, node.name, node.op, `[${node.shape.join(", ")}]`]) add(node.line, "td", text, { title: text });
    for (const result of [node.forward, node.backward]) paint(add(node.line, "td", result ? figure(result) : ""), result);
    node.line.onclick = () => choose(index);
  });
  const keys = {
    "#": (node) => node.index,
    node: (node) => node.name,
    op: (node) => node.op,
    shape: (node) => node.shape.reduce((a, b) => a * b, 1),
    forward: (node) => gravity(node.forward),
    backward: (node) => gravity(node.backward),
  };
  const collator = new Intl.Collator("en", { numeric: true });
  const order = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  for (const [title, key] of Object.entries(keys)) {
    const head = add(find("thead tr"), "th", "", title === "#" ? { "aria-sort": "ascending" } : {});
    add(head, "button", title).onclick = () => {
      const now = head.getAttribute("aria-sort");
      const sign = (now ? now === "ascending" : title.endsWith("ward")) ? -1 : 1;
      find("[aria-sort]").removeAttribute("aria-sort");
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      body.replaceChildren();
      for (const node of nodes.slice().sort((a, b) => sign * order(key(a), key(b)))) body.append(node.line);
      find("#table").scrollTop = 0;
    };
  }
  find("input").oninput = ({ target }) => {
    for (const node of nodes) {
      node.line.hidden = !`${node.name}\n${node.op}`.toLowerCase().includes(target.value.toLowerCase());
      node.box.classList.toggle("dimmed", node.line.hidden);
    }
  };
}

function choose(index) {
  const node = nodes[index];
  if (!node) return;
  for (const old of document.querySelectorAll(".chosen")) old.classList.remove("chosen");
  for (const element of [node.box, node.line]) element.classList.add("chosen");
  find("#chosen").replaceChildren();
  add(find("#chosen"), "code", node.source ? `${node.name} = ${node.source}` : node.name);
  const [graph, table] = [find("#graph"), find("#table")];
  graph.scrollTo(node.x + 66 - graph.clientWidth / 2, node.y + 16 - graph.clientHeight / 2);
  table.scrollTo(0, node.line.offsetTop - table.clientHeight / 2);
}

const headline = { pass: "TEST PASSED", fail: "TEST FAILED", error: "COULD NOT CHECK" }[data.status];
document.title = `${headline}: ${data.script}`;
find("h1").textContent = headline;
find("h1").className = data.status;
const tally = { node: nodes.length, ...(data.rebuilt ? { "rebuilt value": data.rebuilt } : {}), element: data.elements, probe: data.probes, failure: data.failures.length, warning: data.warnings.length };
find("#summary").textContent = data.script + (nodes.length ? ": " + Object.entries(tally).map(([noun, count]) => counted(count, noun)).join(", ") : "");
for (const [label, ...result] of [["0.01", 0.01], ["0.1", 0.1], ["1", 1], ["suspect", 2, "suspect"], ["10", 10], ["100", 100], ["10,000", 1e4]]) {
  paint(add(find("#legend"), "span", label), result);
}
find("#nodes").hidden = !nodes.length;
showFindings();
drawCosts();
layOut();
drawGraph();
drawStrip();
drawTable();
choose(data.failures[0]?.place);
