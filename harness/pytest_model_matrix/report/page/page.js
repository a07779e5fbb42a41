"use strict";

// Everything that shows a test carries its number in data-test, so one filter serves every section.
const form = document.getElementById("filters");
const tests = new Map();
for (const row of document.querySelectorAll("#tests .test")) {
  const summary = row.firstElementChild;
  tests.set(row.dataset.test, {
    outcome: row.dataset.outcome,
    labels: Array.from(summary.querySelectorAll(".label"), (label) => label.textContent),
    text: summary.textContent.toLowerCase(),
  });
}
const sections = Array.from(document.querySelectorAll("section[data-page]"), (element) => ({
  element,
  items: Array.from(element.querySelectorAll("[data-test]")),
  more: element.querySelector(".more"),
  page: Number(element.dataset.page),
  limit: Number(element.dataset.page),
}));
const bars = document.querySelectorAll("#timeline [data-test]");
let linked = null; // the test that a link led to, shown whatever the filter and the page

function currentFilter() {
  const chosen = new FormData(form);
  const outcomes = chosen.getAll("outcome");
  const label = chosen.get("label");
  const words = chosen.get("words").toLowerCase().split(/\s+/).filter(Boolean);
  return {
    active: Boolean(outcomes.length || label || words.length),
    accepts: (test) =>
      (!outcomes.length || outcomes.includes(test.outcome)) &&
      (!label || test.labels.includes(label)) &&
      words.every((word) => test.text.includes(word)),
  };
}

function refresh() {
  const filter = currentFilter();
  const matching = new Set([...tests.keys()].filter((number) => filter.accepts(tests.get(number))));
  const isWanted = (element) => !filter.active || matching.has(element.dataset.test);
  for (const section of sections) {
    const wanted = section.items.filter(isWanted);
    const shown = new Set(wanted.slice(0, section.limit));
    for (const item of section.items) item.hidden = !shown.has(item) && item !== linked;
    section.element.hidden = filter.active && !wanted.length && !section.element.contains(linked);
    section.more.hidden = wanted.length === shown.size;
    section.more.textContent = `Show more (${shown.size} of ${wanted.length} shown)`;
  }
  for (const bar of bars) bar.classList.toggle("dimmed", !isWanted(bar));
  form.elements.total.value = filter.active ? `${matching.size} of ${tests.size} tests` : "";
  form.elements.clear.hidden = !filter.active;
}

function filterChanged() {
  linked = null;
  for (const section of sections) section.limit = section.page;
  refresh();
}

function reveal(hash) {
  linked = hash.startsWith("#test-") ? document.getElementById(hash.slice(1)) : null;
  refresh();
  if (linked) {
    linked.open = true;
    linked.scrollIntoView();
  }
}

form.addEventListener("input", filterChanged);
form.addEventListener("reset", () => setTimeout(filterChanged)); // the fields are cleared after the event
form.addEventListener("submit", (event) => event.preventDefault());
for (const section of sections) {
  section.more.addEventListener("click", () => {
    section.limit *= 4;
    refresh();
  });
}
document.addEventListener("click", (event) => {
  const source = event.target.closest("a.name, .lane rect");
  if (!source) return;
  location.hash = `test-${source.closest("[data-test]").dataset.test}`;
  reveal(location.hash);
});
addEventListener("hashchange", () => reveal(location.hash));

form.hidden = false;
reveal(location.hash);
document.body.classList.add("ready");
