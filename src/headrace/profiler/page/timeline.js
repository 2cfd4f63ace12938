// A lane for each thread, with spans under the spans that enclose them.

class Timeline {
  static ROW = 20;
  static AXIS = 24;
  static HEADING = 22;
  static DEEPEST = 24;

  constructor(canvas) {
    this.canvas = canvas;
    this.stack();
    canvas.style.height = `${this.height}px`;
    this.listen();
    this.show(0, data.duration);
  }

  /** Sorts the events into rows, in each of which they follow one another. */
  stack() {
    const { lane, begin, duration } = data.events;
    this.lanes = data.lanes.map(({ name }) => ({ name, rows: [], ends: [] }));
    lane.forEach((number, event) => {
      const { rows, ends } = this.lanes[number];
      while (ends.length && ends.at(-1) <= begin[event]) ends.pop();
      if (ends.length < Timeline.DEEPEST) (rows[ends.length] ??= []).push(event);
      ends.push(begin[event] + duration[event]);
    });
    this.lanes = this.lanes.filter(({ rows }) => rows.length);
    this.height = Timeline.AXIS;
    for (const each of this.lanes) {
      each.top = this.height + Timeline.HEADING;
      this.height = each.top + each.rows.length * Timeline.ROW + 6;
    }
  }

  show(from, length) {
    this.length = Math.max(200, Math.min(length, data.duration));
    this.from = Math.max(0, Math.min(from, data.duration - this.length));
    this.draw();
  }

  showEvent(event) {
    const { begin, duration } = data.events;
    this.show(begin[event] - 0.04 * duration[event], 1.08 * duration[event]);
  }

  zoom(factor, around = 0.5) {
    const length = Math.max(200, this.length * factor);
    this.show(this.from + around * (this.length - length), length);
  }

  /** The position in a row of the first event that ends after `moment`. */
  firstAfter(row, moment) {
    const { begin, duration } = data.events;
    let [low, high] = [0, row.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (begin[row[middle]] + duration[row[middle]] <= moment) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  draw() {
    const { canvas } = this, width = canvas.clientWidth, pen = canvas.getContext("2d");
    const style = getComputedStyle(canvas), colours = {};
    for (const name of [...Object.keys(data.kinds), "rule", "faint", "text", "on-bar"]) {
      colours[name] = style.getPropertyValue(`--${name}`);
    }
    [canvas.width, canvas.height] = [width * devicePixelRatio, this.height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    this.drawAxis(pen, colours, width);
    for (const { name, rows, top } of this.lanes) {
      pen.fillStyle = colours.rule;
      pen.fillRect(0, top - Timeline.HEADING, width, 1);
      pen.fillStyle = colours.text;
      pen.fillText(name, 2, top - 7);
      rows.forEach((row, depth) => this.drawRow(pen, colours, width, row, top + depth * Timeline.ROW));
    }
  }

  drawAxis(pen, colours, width) {
    const rough = (this.length * 130) / width, power = 10 ** Math.floor(Math.log10(rough));
    const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const [scale, unit] = gap >= 1e8 ? [1e9, "s"] : [1e6, "ms"];
    const digits = Math.max(0, -Math.floor(Math.log10(gap / scale)));
    for (let tick = Math.ceil(this.from / gap) * gap; tick < this.from + this.length; tick += gap) {
      const x = Math.round(((tick - this.from) * width) / this.length);
      pen.fillStyle = colours.rule;
      pen.fillRect(x, 4, 1, this.height);
      pen.fillStyle = colours.faint;
      pen.fillText(`${(tick / scale).toFixed(digits)} ${unit}`, x + 4, 15);
    }
  }

  drawRow(pen, colours, width, row, top) {
    const { begin, duration, site } = data.events, scale = width / this.length;
    let at = this.firstAfter(row, this.from);
    while (at < row.length && begin[row[at]] < this.from + this.length) {
      const event = row[at], { kind, name, scope } = data.sites[site[event]];
      const left = Math.max(0, (begin[event] - this.from) * scale);
      const size = Math.max(1, Math.min(width, (begin[event] + duration[event] - this.from) * scale) - left);
      pen.fillStyle = colours[kind];
      pen.fillRect(left, top, size > 3 ? size - 1 : size, Timeline.ROW - 2);
      if (size > 28) {
        const label = kind === "trace" || kind === "compile" ? `${kind} ${name}` : scope ? `${scope.split("/").pop()}: ${name}` : name;
        pen.fillStyle = colours["on-bar"];
        pen.fillText(shortened(label, Math.floor((size - 6) / 6.5)), left + 4, top + 13, size - 7);
      }
      // Events that end within the pixel just drawn are skipped.
      at = size > 1 ? at + 1 : Math.max(at + 1, this.firstAfter(row, this.from + (left + 1) / scale));
    }
  }

  eventAt({ offsetX, offsetY }) {
    const lane = this.lanes.findLast(({ top }) => top <= offsetY);
    const row = lane?.rows[Math.floor((offsetY - lane.top) / Timeline.ROW)] ?? [];
    const pixel = this.length / this.canvas.clientWidth, moment = this.from + offsetX * pixel;
    const event = row[this.firstAfter(row, moment - pixel)];
    return data.events.begin[event] <= moment + pixel ? event : undefined;
  }

  showTip(pointer) {
    const tip = find("#tip"), event = this.eventAt(pointer);
    tip.hidden = event === undefined;
    if (tip.hidden) return;
    const site = data.sites[data.events.site[event]];
    const notes = Object.entries(data.notes[data.events.note[event]]);
    tip.replaceChildren(
      html("h3", {}, swatch(site.kind), shortened(site.name, 200)),
      html("div", { class: "faint" }, `${time(data.events.duration[event])} in ${kindNames[site.kind]}`),
      ...notes.map(([key, value]) => html("div", {}, `${key}: ${value}`)),
      ...facts(site),
    );
    tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 14, innerWidth - 510))}px`;
    tip.style.top = `${Math.min(pointer.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
  }

  listen() {
    const { canvas } = this, move = (pixels) => this.show(this.from + (pixels * this.length) / canvas.clientWidth, this.length);
    let dragged = 0;
    canvas.onpointerdown = () => (dragged = 0);
    canvas.onpointerleave = () => (find("#tip").hidden = true);
    canvas.onpointermove = (pointer) => {
      if (pointer.buttons) {
        dragged += Math.abs(pointer.movementX);
        move(-pointer.movementX);
      }
      this.showTip(pointer);
    };
    canvas.onclick = (pointer) => {
      const event = this.eventAt(pointer);
      if (dragged < 4 && event !== undefined) this.showEvent(event);
    };
    canvas.onwheel = (wheel) => {
      if (wheel.ctrlKey || wheel.metaKey) {
        this.zoom(Math.exp(Math.max(-50, Math.min(50, wheel.deltaY)) / 100), wheel.offsetX / canvas.clientWidth);
      } else if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) move(wheel.deltaX);
      else return;
      wheel.preventDefault();
    };
    const keys = { w: () => this.zoom(0.7), s: () => this.zoom(1 / 0.7), a: () => move(-120), d: () => move(120) };
    canvas.onkeydown = ({ key }) => keys[key]?.();
    addEventListener("resize", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  /** The call of middling length, among those of the function that was busiest in native code. */
  typicalCall() {
    const { site, duration } = data.events, name = largestFirst(data.plans, "total")[0]?.name;
    const isCall = ({ kind, name: called }) => (kind === "call" || kind === "op") && called === name;
    const calls = [...site.keys()].filter((event) => isCall(data.sites[site[event]]));
    const lastKernel = site.findLastIndex((number, event) => !data.events.lane[event] && data.sites[number].kind === "kernel");
    const whole = calls.filter((event) => event < lastKernel); // later ones have lost their kernels
    const chosen = (whole.length ? whole : calls).sort((a, b) => duration[a] - duration[b]);
    return chosen[(chosen.length - 1) >> 1];
  }
}
