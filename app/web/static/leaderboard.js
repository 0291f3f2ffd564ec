// The board's page: updates that can be paused, the countdown, and search as you type.

import { refresh } from "./live.js";

const POLL_MS = 3000;
const SEARCH_DEBOUNCE_MS = 120;
const form = document.getElementById("search");
const updates = document.getElementById("updates");
const [state, pause] = updates.children;
let paused = false;
let reachable = true;
let displayedEtag;
let clockOffsetMs; // the server's time in ms, minus performance.now()
let searchTimer;

const isFinal = () => document.getElementById("final") !== null;

function getSecondsLeft() {
  const until = document.getElementById("countdown")?.dataset.until;
  return until && clockOffsetMs !== undefined ? until - (clockOffsetMs + performance.now()) / 1000 : Infinity;
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function renderStatus() {
  updates.hidden = isFinal();
  const current = document.getElementById("frozen") ? "Up to date" : "Live";
  setText(state, paused ? "Paused" : reachable ? current : "Reconnecting");
  state.className = `badge ${paused ? "" : reachable ? "good" : "warn"}`;
  setText(pause, paused ? "Resume" : "Pause");
  const left = Math.max(0, Math.floor(getSecondsLeft()));
  if (left === Infinity) return;
  const days = Math.floor(left / 86_400);
  const rest = new Date(left * 1000).toISOString().slice(11, 19);
  setText(document.getElementById("countdown"), days ? `${days} d ${rest}` : rest);
}

// "*" always gets 304, with the page's ETag and the server's time. The page is fetched only if it has changed.
async function pollBoard() {
  const requestedAt = performance.now();
  const options = { cache: "no-store", headers: { "If-None-Match": "*" }, signal: AbortSignal.timeout(10_000) };
  const response = await fetch(location.href, options).catch(() => null);
  reachable = response?.headers.has("Server-Time") ?? false;
  if (reachable) {
    // Counted from the request, so that a slow response never shows more time than is left. Small differences
    // are ignored, or the seconds would stutter.
    const measuredOffsetMs = 1000 * response.headers.get("Server-Time") - requestedAt;
    if (clockOffsetMs === undefined || Math.abs(measuredOffsetMs - clockOffsetMs) > 250) clockOffsetMs = measuredOffsetMs;
    const etag = response.headers.get("ETag");
    if (etag !== displayedEtag && (!paused || getSecondsLeft() <= 0) && (await refresh())) displayedEtag = etag;
  }
  renderStatus();
}

async function keepPolling() {
  while (!isFinal()) {
    // Even a paused board must not go on counting down once it is frozen.
    if (!document.hidden && (!paused || getSecondsLeft() <= 0)) await pollBoard();
    const wait = Math.min(POLL_MS, Math.max(1000, 1000 * getSecondsLeft()));
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}

async function runSearch() {
  clearTimeout(searchTimer);
  const url = new URL(form.action);
  url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
  history.replaceState(null, "", url);
  displayedEtag = undefined;
  await refresh();
  renderStatus();
}

form.addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(runSearch, SEARCH_DEBOUNCE_MS);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  runSearch();
});
pause.addEventListener("click", () => {
  paused = !paused;
  renderStatus();
  if (!paused) pollBoard();
});
document.addEventListener("visibilitychange", () => document.hidden || paused || isFinal() || pollBoard());

form.querySelector("button").hidden = true;
renderStatus();
setInterval(renderStatus, 200);
keepPolling();
