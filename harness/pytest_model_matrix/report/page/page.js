"use strict";

// Everything that shows a test carries its number in data-test, so one filter serves every section.
const form = document.getElementById("filters");
const tests = new Map();
for (const row of document.querySelectorAll("#tests .test")) {
  const summary = row.firstElementChild;
  tests.set(row.dataset.test, {
    outcome: row.dataset.outcome,
    labels: Array.from(summary.querySelectorAll(".label"), (label) => label.textContent),
    text: [summary, ...row.querySelectorAll(".searched")].map((part) => part.textContent).join("\n").toLowerCase(),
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
  history.replaceState(null, "", address("") || location.href.split("#")[0]);
}

// Such as #test-3&outcome=failed&words=resnet. A CI system's own query stays as it is.
function address(place) {
  const filters = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const parts = [place, String(filters)].filter(Boolean);
  return parts.length ? `#${parts.join("&")}` : "";
}

function followAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const box of form.querySelectorAll("[name=outcome]")) box.checked = given.getAll("outcome").includes(box.value);
  form.elements.label.value = given.get("label") ?? "";
  form.elements.words.value = given.get("words") ?? "";
  const place = location.hash ? document.getElementById(location.hash.slice(1).split("&")[0]) : null;
  linked = place?.matches(".test") ? place : null;
  refresh();
  document.body.classList.add("ready");
  if (linked) linked.open = true;
  if (place) goTo(place);
}

// The filter bar is as high as its rows, and would cover what is scrolled to the top.
function clearTheFilterBar() {
  const covered = getComputedStyle(form).position === "sticky" ? form.offsetHeight : 0;
  document.documentElement.style.scrollPaddingTop = `${covered + 8}px`;
}

function goTo(element) {
  clearTheFilterBar();
  element.scrollIntoView();
  focusOn(element, { preventScroll: true });
}

function focusOn(element, options) {
  const target = element.matches(".test") ? element.firstElementChild : element;
  if (target.tabIndex < 0) target.tabIndex = -1;
  target.focus(options);
}

function follow(place) {
  if (location.hash !== address(place)) history.pushState(null, "", address(place));
  followAddress();
}

// A lane is one stop of the Tab key, however many tests it holds.
function offerToKeyboard(lane) {
  const inTime = Array.from(lane.querySelectorAll("[data-test]"));
  inTime.sort((one, other) => parseFloat(one.getAttribute("x")) - parseFloat(other.getAttribute("x")));
  inTime[0].tabIndex = 0;
  lane.addEventListener("keydown", (event) => {
    const at = inTime.indexOf(event.target);
    const next = inTime[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: inTime.length - 1 }[event.key]];
    if (event.key === "Enter") follow(`test-${event.target.dataset.test}`);
    else if (next) {
      next.tabIndex = 0;
      next.focus();
      if (next !== event.target) event.target.removeAttribute("tabindex");
    } else return;
    event.preventDefault();
  });
}

form.addEventListener("input", filterChanged);
form.addEventListener("reset", () => setTimeout(filterChanged)); // the fields are cleared after the event
form.addEventListener("submit", (event) => event.preventDefault());
for (const section of sections) {
  section.more.addEventListener("click", () => {
    const wereHidden = section.items.filter((item) => item.hidden);
    section.limit *= 4;
    refresh();
    focusOn(wereHidden.find((item) => !item.hidden) ?? section.element);
  });
}
document.addEventListener("click", (event) => {
  const source = event.target.closest("a[href^='#'], .lane rect");
  if (!source || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  follow(source.hash?.slice(1) ?? `test-${source.dataset.test}`);
});
addEventListener("hashchange", followAddress);
document.querySelectorAll(".lane").forEach(offerToKeyboard);
new ResizeObserver(clearTheFilterBar).observe(form);

form.hidden = false;
followAddress();
