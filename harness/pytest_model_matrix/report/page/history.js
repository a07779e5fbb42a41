"use strict";

// A test's charts are drawn when it is first opened, so that a year of a thousand tests loads at once.
const nights = Array.from(document.querySelectorAll(".night"), (night) => night.textContent).reverse();
const TONES = { passed: "good", flaky: "warn", skipped: "quiet", xfailed: "quiet" };
const TRENDS = { worse: "bad", slower: "warn", "no longer measured": "warn", better: "good", faster: "good" };
const HEIGHT = 100;
const FAR = 8; // times the range of the values

function make(tag, attributes, ...children) {
  const isSvg = ["svg", "path", "rect", "title"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// A value that is followed by [n] holds for n more nights.
function byNight(runs) {
  const values = [];
  for (const item of runs) values.push(...(Array.isArray(item) ? Array(item[0]).fill(values.at(-1)) : [item]));
  return nights.map((_, night) => values[night] ?? null);
}

function withUnit(value, unit) {
  const digits = Math.abs(value) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 };
  return value.toLocaleString("en", digits) + (["", "%", "x"].includes(unit) ? "" : " ") + unit;
}

function plot(className, height, label, ...children) {
  const viewBox = `0 0 ${nights.length} ${height}`;
  return make("svg", { class: className, viewBox, preserveAspectRatio: "none", role: "img", "aria-label": label }, ...children);
}

// Each night is a level stretch, so one night between two gaps shows too.
function steps(values, y) {
  const stretch = (value, night) => (values[night - 1] == null ? `M${night} ${y(value)}h1` : `V${y(value)}h1`);
  return values.map((value, night) => (value === null ? "" : stretch(value, night))).join("");
}

function chart([title, unit, valueRuns, gateRuns, moved, isTiming]) {
  const [values, gates] = [valueRuns, gateRuns].map(byNight);
  // Timings start at zero, so that noise looks small. A gate that is far off would flatten the line.
  const own = [...values.filter((value) => value !== null), ...(isTiming ? [0] : [])];
  const [least, most] = [Math.min(...own), Math.max(...own)];
  const reach = FAR * (most - least) || Infinity;
  const near = gates.map((gate) => (gate !== null && least - reach <= gate && gate <= most + reach ? gate : null));
  const known = [least, most, ...near.filter((gate) => gate !== null)];
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const y = (value) => (high === low ? HEIGHT / 2 : (HEIGHT * (high - value)) / (high - low));
  const shown = (value) => withUnit(value, unit);
  const drawing = plot(
    "plot", HEIGHT, `${title}, between ${shown(low)} and ${shown(high)}`,
    make("path", { class: "moved", d: moved ? `M${moved[0]} 0V${HEIGHT}` : "" }),
    make("path", { class: "gate", d: steps(near, y) }),
    make("path", { class: "value", d: steps(values, y) }),
    make("path", { class: "cursor" }),
  );
  const caption = make("p", { class: "reading", "aria-live": "polite" });
  const scale = make("div", { class: "range" }, ...[...new Set([high, low])].map((it) => make("span", {}, shown(it))));
  const figure = make("figure", { class: TRENDS[moved?.[1]] ?? "plain", tabindex: 0 }, make("figcaption", {}, title), scale, drawing, caption);

  const latest = values.findLastIndex((value) => value !== null);
  let current = latest;
  const point = (night, isMarked = true) => {
    current = Math.min(Math.max(night, 0), nights.length - 1);
    const [value, gate] = [values[current], gates[current]];
    caption.replaceChildren(
      make("b", {}, value === null ? "none" : shown(value)),
      gate === null ? "" : make("span", { class: "gated" }, `gate ${shown(gate)}`),
      make("span", { class: "time" }, nights[current].replace(" UTC", "")),
    );
    drawing.lastChild.setAttribute("d", isMarked ? `M${current + 0.5} 0V${HEIGHT}` : "");
  };
  figure.addEventListener("pointermove", (event) => {
    const box = drawing.getBoundingClientRect();
    point(Math.floor((nights.length * (event.clientX - box.left)) / box.width));
  });
  figure.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) point(current + step);
  });
  for (const name of ["pointerleave", "blur"]) figure.addEventListener(name, () => point(latest, false));
  point(latest, false);
  return figure;
}

function draw(record) {
  const data = record.querySelector("script");
  if (!record.open || !data) return;
  const [outcomes, series] = JSON.parse(data.textContent);
  const mark = (outcome, x) =>
    make("rect", { class: TONES[outcome] ?? "bad", x, width: 1, height: 1 }, make("title", {}, `${nights[x]}: ${outcome}`));
  const marks = byNight(outcomes).map((outcome, night) => (outcome ? mark(outcome, night) : ""));
  const only = (runs) => {
    const values = new Set(runs.filter((item) => typeof item === "number"));
    return values.size === 1 ? [...values][0] : null;
  };
  const flat = series.filter(([, , values, gates, moved]) => !gates.length && !moved && only(values) !== null);
  const listed = flat.map(([title, unit, values]) => `${title} ${withUnit(only(values), unit)}`);
  data.replaceWith(
    plot("strip", 1, "its outcome on each night", ...marks),
    make("div", { class: "charts" }, ...series.filter((one) => !flat.includes(one)).map(chart)),
    flat.length ? make("p", { class: "muted flat" }, `Never moved: ${listed.join(" · ")}`) : "",
  );
}

document.addEventListener("toggle", (event) => draw(event.target), true);
document.querySelectorAll(".record[open]").forEach(draw);
