// The tables of kernels, of traces, and of all that ran in Python.

/** Each column is [heading, row => cell, class]. Rows beyond `shown` come on request. */
function drawTable(holder, columns, rows, whenEmpty, onChoose, shown = 12) {
  if (!rows.length) return holder.replaceChildren(html("span", { class: "faint" }, whenEmpty));
  const lines = rows.slice(0, shown).map((row) => {
    const line = html("tr", {}, columns.map(([, cell, style = ""]) => html("td", { class: style }, cell(row))));
    if (onChoose) Object.assign(line, { className: "link", onclick: () => onChoose(row) });
    return line;
  });
  const headings = columns.map(([heading, , style = ""]) => html("th", { class: style }, heading));
  holder.replaceChildren(html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, lines)));
  if (rows.length > shown) {
    const more = holder.appendChild(html("button", {}, `Show more of the other ${count(rows.length - shown)}`));
    more.onclick = () => drawTable(holder, columns, rows, whenEmpty, onChoose, 4 * shown);
  }
}

function meter(fraction, colour, ...text) {
  const fill = html("i", { style: `width: ${Math.min(100, 100 * fraction)}%; background: var(--${colour})` });
  return html("div", { class: "meter" }, html("i", {}, fill), ...text);
}

const withNote = (text, note) => [text, html("small", {}, note)];
const sourceCell = ({ file, line, code }) =>
  withNote(html("span", { title: `${file}\n${code}` }, place(file, line)), html("code", {}, shortened(code, 30)));

/** Kernels with one key as one row. Its share of peak is theirs, weighted by time. */
function grouped(kernels, keyOf) {
  const groups = new Map();
  for (const site of kernels) (groups.get(keyOf(site)) ?? groups.set(keyOf(site), []).get(keyOf(site))).push(site);
  return [...groups].map(([key, sites]) => {
    const total = sumOf(sites, "total"), least = sites.reduce((sum, site) => sum + site.share * site.total, 0);
    const name = `${count(sites.length)} kernel${sites.length > 1 ? "s" : ""}`;
    return { ...sites[0], key, name, total, count: sumOf(sites, "count"), share: least / total, first: sites[0] };
  });
}

function drawKernels(picture) {
  const all = largestFirst(sitesOf("kernel"), "total"), whole = sumOf(all, "total");
  const wanted = find("#kernel-filter").value.toLowerCase(), grouping = find("#kernel-grouping").value;
  const kernels = all.filter((site) =>
    [site.name, site.scope, site.detail, place(site.file, site.line)].join(" ").toLowerCase().includes(wanted));
  const spentColumn = (most) => ["Time", (row) => meter(row.total / most, "heat", time(row.total), html("span", { class: "faint" }, percent(row.total / whole)))];
  const runs = ["Runs", (row) => count(row.count), "number"];
  const share = ["Share of peak", (row) => meter(row.share, "accent", percent(row.share), row.first ? "" : html("span", { class: "faint" }, row.limit))];
  const keyOf = { scope: (site) => site.scope, line: (site) => `${site.file}:${site.line}` }[grouping];
  const rows = keyOf ? largestFirst(grouped(kernels, keyOf), "total") : kernels, spent = spentColumn(rows[0]?.total);
  const columns = {
    kernel: [
      ["Fused ops", (row) => withNote(shortened(row.name, 60), shortened(row.detail, 60))],
      ["Layer and function", (row) => withNote(row.scope, data.plans[row.plan].name)],
      spent, runs, ["Each", (row) => time(row.total / row.count), "number"], ["Rate", rate, "number"], share, ["Source", sourceCell],
    ],
    scope: [["Layer or scope", (row) => withNote(row.key || "(none)", row.name), "long"], spent, runs, share],
    line: [["Source", sourceCell], ["Kernels", (row) => row.name], spent, runs, share],
  }[grouping];
  drawTable(find("#kernels .table"), columns, rows, "No native kernel to show.", (row) => {
    picture.reveal(row.first ?? row);
    find("#graph").scrollIntoView();
  });
}

const isRetrace = (site) => site.detail !== data.firstTrace;

function drawTraces() {
  const traces = largestFirst(sitesOf("trace"), "total");
  const columns = [
    ["Function", (row) => row.name],
    ["Why", (row) => (isRetrace(row) ? [swatch("trace"), row.detail] : html("span", { class: "faint" }, "first trace")), "long"],
    ["Times", (row) => count(row.count), "number"],
    ["Time", (row) => time(row.total), "number"],
    ["Called at", sourceCell],
  ];
  const rows = [...traces.filter(isRetrace), ...traces.filter((site) => !isRetrace(site))];
  drawTable(find("#retraces .table"), columns, rows, "No function was traced during this profile.");
}

// A plan's Python steps are also counted by their line, and that count is the one to list.
const outsideSites = data.sites.filter((site) => site.count && site.kind !== "kernel" && !("plan" in site && site.kind === "step"));
const isMarker = ({ kind }) => kind === "mark" || kind === "python";

function drawOutside() {
  const kind = find("#python-kind").value;
  const rows = outsideSites.filter((site) => (kind ? site.kind === kind : !isMarker(site)));
  const about = (row) => [kindNames[row.kind], row.detail].filter(Boolean).join(": ");
  const columns = [
    ["What", (row) => [swatch(row.kind), ...withNote(row.name, shortened(about(row), 110))], "long"],
    ["Own time", (row) => (isMarker(row) ? "" : meter(row.own / data.duration, row.kind, time(row.own)))],
    ["In all", (row) => time(row.total), "number"],
    ["Times", (row) => count(row.count), "number"],
    ["Each", (row) => time(row.total / row.count), "number"],
    ["Source", sourceCell],
  ];
  drawTable(find("#python .table"), columns, largestFirst(rows, isMarker({ kind }) ? "total" : "own"), "Nothing to show.");
}
