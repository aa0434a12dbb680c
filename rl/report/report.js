"use strict";
const POLL_MILLISECONDS = 2000;

function filter() {
  for (const input of document.querySelectorAll("input.filter")) {
    const rows = [...input.parentElement.querySelectorAll("tbody tr")];
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(input.value.toLowerCase());
    input.parentElement.querySelector(".no-match").hidden = rows.some((row) => !row.hidden);
  }
}

// Each point of a chart is its place across and down the picture, as shares, and its exact values in words.
function point(figure, choose) {
  const points = JSON.parse(figure.dataset.points);
  const at = Math.max(0, Math.min(choose(points, Number(figure.dataset.at ?? -1)), points.length - 1));
  const [across, down, words] = points[at];
  figure.dataset.at = at;
  figure.querySelector("figcaption").textContent = words;
  Object.assign(figure.querySelector(".cursor").style, { display: "block", left: `${100 * across}%`, top: `${100 * down}%` });
}

addEventListener("input", filter);
addEventListener("pageshow", () => setTimeout(filter)); // A browser restores the text only after this event.
addEventListener("pointermove", (event) => {
  const figure = event.target.closest?.("figure[data-points]");
  if (!figure) return;
  const box = figure.querySelector("img").getBoundingClientRect();
  const [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  const distance = ([across, down]) => Math.hypot(across - x, (down - y) / 4);
  point(figure, (points) => points.reduce((near, each, at) => (distance(each) < distance(points[near]) ? at : near), 0));
});
addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!move || !event.target.matches("figure[data-points]")) return;
  event.preventDefault();
  point(event.target, (_, at) => at + move);
});

// A served page replaces itself when the run has moved on. What was opened or typed stays so.
async function refresh() {
  const old = document.querySelector("main");
  const version = await (await fetch("/version")).text();
  const isBusy = old.querySelector(":is(input, select, figure):focus") || String(getSelection());
  if (version === old.dataset.version || isBusy) return;
  const text = await (await fetch(location.href)).text();
  const main = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  const open = new Set([...old.querySelectorAll("details[open]")].map((each) => each.dataset.name));
  for (const each of main.querySelectorAll("details")) each.open = open.has(each.dataset.name);
  const fields = old.querySelectorAll("input, select");
  main.querySelectorAll("input, select").forEach((each, at) => (each.value = fields[at]?.value ?? ""));
  old.replaceWith(main);
  filter();
}

(async () => {
  while (document.querySelector("main").dataset.version) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    if (!document.hidden) await refresh().catch(() => {}); // The server may have been stopped.
  }
})();
