// A plan as boxes, from top to bottom in the order of the data, with a line for each buffer passed on.

class Picture {
  static COLUMNS = 5;
  static WIDTH = 230;
  static GAP = 24;
  static LINE = 20;
  static LETTER = 6.7;
  static MOST_OPS = 8;

  constructor() {
    const chooser = (this.chooser = find("#plan"));
    for (const plan of largestFirst(data.plans, "total")) {
      const label = `${time(plan.total)}: ${plan.name}(${plan.signature}) × ${count(plan.calls)}`;
      chooser.append(html("option", { value: data.plans.indexOf(plan) }, shortened(label, 140)));
    }
    chooser.onchange = () => this.draw(Number(chooser.value));
    find("#graph-zoom").oninput = () => this.resize();
    this.draw(Number(chooser.value));
  }

  /** The names of a step's ops, set in lines like words. */
  static chips(site) {
    const names = site.name.split(", ").map((name) => shortened(name, 28));
    if (names.length > Picture.MOST_OPS) names.splice(Picture.MOST_OPS, Infinity, `+${names.length - Picture.MOST_OPS}`);
    let [x, line] = [8, 1];
    return names.map((name) => {
      const width = name.length * Picture.LETTER + 10;
      if (x + width > Picture.WIDTH - 8) [x, line] = [8, line + 1];
      x += width + 4;
      return { name, width, x: x - width - 4, y: 4 + line * Picture.LINE };
    });
  }

  /** Each box goes in the first row below its inputs that has room, as near to their column as it can. */
  layOut(sites) {
    const boxes = new Map(), rows = [], columns = [...Array(Picture.COLUMNS).keys()];
    let latest = 0;
    for (const site of sites) {
      const inputs = site.inputs.map((number) => boxes.get(data.sites[number]));
      let row = inputs.length ? Math.max(...inputs.map((box) => box.row)) + 1 : Math.max(0, latest - 1);
      while (rows[row]?.length === Picture.COLUMNS) row++;
      const nearest = inputs.filter((box) => box.row >= row - 2);
      const wanted = nearest.length ? sumOf(nearest, "column") / nearest.length : (Picture.COLUMNS - 1) / 2;
      const free = columns.filter((column) => !rows[row]?.some((box) => box.column === column));
      const [column] = free.sort((a, b) => Math.abs(a - wanted) - Math.abs(b - wanted));
      const chips = Picture.chips(site);
      const box = { site, inputs, row, column, chips, height: chips.at(-1).y + 2 * Picture.LINE, edges: [] };
      (rows[row] ??= []).push(box);
      boxes.set(site, box);
      latest = row;
    }
    const used = [...new Set([...boxes.values()].map((box) => box.column))].sort();
    [this.width, this.height] = [used.length * (Picture.WIDTH + Picture.GAP) + Picture.GAP, Picture.GAP];
    for (const row of rows) {
      for (const box of row) [box.x, box.y] = [Picture.GAP + used.indexOf(box.column) * (Picture.WIDTH + Picture.GAP), this.height];
      this.height += Math.max(...row.map((box) => box.height)) + Picture.GAP + 6;
    }
    return boxes;
  }

  drawEdge(from, to) {
    const [x1, y1, x2, y2] = [from.x + Picture.WIDTH / 2, from.y + from.height, to.x + Picture.WIDTH / 2, to.y];
    const curve = (xa, ya, xb, yb) => `C${xa} ${(ya + yb) / 2} ${xb} ${(ya + yb) / 2} ${xb} ${yb}`;
    // An edge that skips rows runs between the columns, and so crosses no box.
    const gutter = x1 + ((x2 > x1 ? 1 : -1) * (Picture.WIDTH + Picture.GAP)) / 2 + 3 * (to.row % 5) - 6;
    const [below, above] = [y1 + Picture.GAP, y2 - Picture.GAP];
    const route = to.row === from.row + 1 ? curve(x1, y1, x2, y2) : `${curve(x1, y1, gutter, below)}V${above}${curve(gutter, above, x2, y2)}`;
    const path = svg("path", { class: to.row - from.row > 3 ? "edge far" : "edge", d: `M${x1} ${y1}${route}` });
    from.edges.push(path);
    to.edges.push(path);
    return path;
  }

  drawBox(box, most) {
    const { site, height } = box, heat = Math.round(75 * Math.sqrt(site.total / most));
    const spent = site.count ? time(site.total / site.count) : "idle";
    const heading = site.kind === "step" ? "Python" : site.scope.split("/").slice(-2).join("/") || place(site.file, site.line);
    box.node = svg(
      "g",
      { class: `box ${site.kind} ${site.count ? "" : "idle"}`, transform: `translate(${box.x} ${box.y})` },
      svg("rect", { class: "outline", width: Picture.WIDTH, height, rx: 8, style: `fill: color-mix(in srgb, var(--heat) ${heat}%, var(--card))` }),
      svg("text", { class: "heading", x: 8, y: 16 }, heading.length > 23 ? `…${heading.slice(-22)}` : heading),
      svg("text", { x: Picture.WIDTH - 8, y: 16, "text-anchor": "end" }, spent),
      box.chips.map(({ width, x, y }) => svg("rect", { class: "chip", x, y, width, height: 17, rx: 8 })),
      box.chips.map(({ name, x, y }) => svg("text", { x: x + 5, y: y + 12 }, name)),
      svg("text", { x: 8, y: height - 7 }, shortened(site.detail, 32)),
    );
    box.node.onclick = () => this.choose(site);
    return box.node;
  }

  draw(plan) {
    const sites = data.sites.filter((site) => site.plan === plan), [costliest] = largestFirst(sites, "total");
    [this.plan, this.chooser.value, this.boxes] = [plan, plan, this.layOut(sites)];
    const boxes = [...this.boxes.values()];
    this.drawing = svg(
      "svg",
      { viewBox: `0 0 ${this.width} ${this.height}` },
      boxes.flatMap((box) => box.inputs.map((input) => this.drawEdge(input, box))),
      boxes.map((box) => this.drawBox(box, costliest.total || 1)),
    );
    find("#picture").replaceChildren(this.drawing);
    find("#chosen").replaceChildren();
    this.resize();
    if (costliest) this.reveal(costliest);
  }

  resize() {
    this.scale = Number(find("#graph-zoom").value);
    filled(this.drawing, { width: this.width * this.scale, height: this.height * this.scale }, []);
  }

  choose(site) {
    const { node, edges } = this.boxes.get(site);
    for (const each of this.drawing.querySelectorAll(".chosen")) each.classList.remove("chosen");
    for (const each of [node, ...edges]) each.classList.add("chosen");
    const ops = site.ops.map(([op, scope, file, line]) =>
      html("li", {}, op, html("small", { title: file }, `${scope} ${place(file, line)}`)));
    find("#chosen").replaceChildren(html("h3", {}, swatch(site.kind), shortened(site.name, 80)), ...facts(site), html("ul", {}, ops));
  }

  reveal(site) {
    if (site.plan !== this.plan) this.draw(site.plan);
    this.choose(site);
    const { x, y } = this.boxes.get(site), view = find("#picture");
    view.scrollTo((x + Picture.WIDTH / 2) * this.scale - view.clientWidth / 2, y * this.scale - view.clientHeight / 2);
  }
}
