"use strict";
// The profile's data, and what all parts of the page use. Text enters the page only as text nodes.

const find = (selector) => document.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const kindNames = { ...data.kinds, other: "other Python" };
const sumOf = (items, key) => items.reduce((sum, item) => sum + (item[key] ?? 0), 0);
const largestFirst = (items, key) => [...items].sort((a, b) => b[key] - a[key]);
const sitesOf = (kind) => data.sites.filter((site) => site.kind === kind && site.count);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function time(nanoseconds) {
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([size]) => nanoseconds >= size) ?? [1, "ns"];
  const value = nanoseconds / scale;
  return `${value.toFixed(value >= 100 || scale === 1 ? 0 : value >= 10 ? 1 : 2)} ${unit}`;
}

const count = (number) => number.toLocaleString("en");
const percent = (fraction) => `${(100 * fraction).toFixed(fraction < 0.1 ? 1 : 0)}%`;
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const place = (file, line) => (file ? `${file.split("/").pop()}:${line}` : "");
const swatch = (kind) => html("span", { class: "swatch", style: `background: var(--${kind})` });

function rate(site) {
  const each = site.total / site.count;
  return site.limit === "compute" ? `${(site.flops / each).toFixed(0)} GFLOP/s` : `${(site.bytes / each).toFixed(1)} GB/s`;
}

/** What is known of a site, as lines. */
function facts(site) {
  const lines = [
    site.scope,
    site.detail,
    site.count ? `${count(site.count)} × ${time(site.total / site.count)} = ${time(site.total)}` : "did not run",
    site.limit && `${rate(site)}, ${percent(site.share)} of ${site.limit} peak`,
  ];
  return [
    ...lines.filter(Boolean).map((line) => html("div", {}, line)),
    html("div", { class: "faint" }, place(site.file, site.line), " ", html("code", {}, site.code)),
  ];
}
