// Fills the page.

function drawOverview() {
  const kernels = sitesOf("kernel"), native = sumOf(kernels, "total");
  const least = kernels.reduce((sum, site) => sum + site.share * site.total, 0);
  const figures = [
    [time(data.duration), "in all"],
    [time(native), `in ${count(kernels.length)} kernels`],
    [native ? percent(least / native) : "–", "of peak, in kernels"],
    [count(sumOf(sitesOf("call"), "count")), "function calls"],
    [count(sumOf(sitesOf("op"), "count")), "eager ops"],
    [count(sumOf(sitesOf("trace").filter(isRetrace), "count")), "retraces"],
  ];
  filled(find("#figures"), {}, figures.map(([figure, label]) => html("div", {}, html("b", {}, figure), label)));
  for (const [kind, spent] of Object.entries(data.breakdown)) {
    find("#breakdown").append(html("div", { title: kindNames[kind], style: `flex: ${spent}; background: var(--${kind})` }));
    const amount = html("span", { class: "faint" }, ` ${time(spent)}, ${percent(spent / (data.duration || 1))}`);
    find("#legend").append(html("span", {}, swatch(kind), kindNames[kind], amount));
  }
  filled(find("#dropped"), {}, data.dropped.map((text) => html("li", {}, text)));
}

function setUpTimeline() {
  const timeline = new Timeline(find("canvas")), call = timeline.typicalCall();
  find("#zoom-in").onclick = () => timeline.zoom(0.4);
  find("#zoom-out").onclick = () => timeline.zoom(2.5);
  find("#zoom-all").onclick = () => timeline.show(0, data.duration);
  Object.assign(find("#zoom-call"), { disabled: call === undefined, onclick: () => timeline.showEvent(call) });
}

function setUpTables() {
  const picture = data.plans.length ? new Picture() : null;
  if (!picture) find("#graph .split").replaceWith(html("span", { class: "faint" }, "No compiled function ran."));
  find("#limits").textContent = data.limits ? `Measured peak: ${data.limits}.` : "";
  find("#kernel-filter").oninput = find("#kernel-grouping").onchange = () => drawKernels(picture);
  const kinds = [...new Set(outsideSites.map((site) => site.kind))];
  const options = kinds.map((kind) => html("option", { value: kind }, kindNames[kind]));
  filled(find("#python-kind"), {}, [html("option", { value: "" }, "all of the engine"), options]).onchange = drawOutside;
  drawKernels(picture);
  drawTraces();
  drawOutside();
}

find("#title").textContent = data.title;
document.title = `${data.title} – headrace profile`;
drawOverview();
setUpTimeline();
setUpTables();
