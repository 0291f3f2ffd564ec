// Follows a waiting submission. The server's stream says when something has changed, and the page is fetched again.

import { refresh } from "./live.js";

const RECONNECT_MS = 3000;
const POLL_MS = 10_000; // for a hidden tab's title, a failed refresh, and a proxy that buffers streams
const MS_PER_QUEUE_POSITION = 250; // refresh less often far back in a long queue

const getEventsUrl = () => document.querySelector("[data-events]")?.dataset.events;
let stream;
let updateDueAt = Infinity;
let timer;
let updating = Promise.resolve();

/** One refresh at a time, so that quick events cannot starve a slow connection. */
function scheduleUpdate(ms) {
  if (performance.now() + ms >= updateDueAt) return;
  updateDueAt = performance.now() + ms;
  clearTimeout(timer);
  timer = setTimeout(() => (updating = updating.then(updatePage)), ms);
}

async function updatePage() {
  if (updateDueAt === Infinity) return;
  updateDueAt = Infinity;
  if (getEventsUrl()) await refresh();
  if (!getEventsUrl()) closeStream();
}

function closeStream() {
  stream?.close();
  stream = undefined;
}

/** A browser has six connections to a site, so only a tab in view holds one. */
function openStream() {
  if (document.hidden || !getEventsUrl()) return closeStream();
  if (stream) return;
  stream = new EventSource(getEventsUrl());
  stream.onmessage = ({ data }) => scheduleUpdate(Math.min(Number(data) * MS_PER_QUEUE_POSITION, POLL_MS / 2));
  stream.onerror = () => {
    closeStream(); // EventSource would stop reconnecting after a proxy's error page
    setTimeout(openStream, RECONNECT_MS * (1 + Math.random()));
  };
}

document.addEventListener("visibilitychange", openStream);
const pollTimer = setInterval(() => (getEventsUrl() ? scheduleUpdate(0) : clearInterval(pollTimer)), POLL_MS);
openStream();
