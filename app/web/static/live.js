// Keeps a server-rendered page up to date in place. The server stays the only thing that writes HTML: the page is
// fetched again, and each element with `data-live` and an id takes the content of the element with the same id.

const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex]";
const htmlById = new Map([...document.querySelectorAll("[data-live]")].map((element) => [element.id, element.innerHTML]));
let latestRequest;

function fetchDocument(url) {
  latestRequest?.abort(); // so that an old response never replaces a newer one
  const request = (latestRequest = new XMLHttpRequest());
  request.open("GET", url);
  request.responseType = "document";
  request.timeout = 20_000;
  return new Promise((resolve) => {
    request.onloadend = () => resolve(request.status === 200 ? request.response : null);
    request.send();
  });
}

function replaceContent(element, newElement) {
  const focusedIndex = [...element.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrollOffsets = [...element.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  element.replaceChildren(...newElement.childNodes);
  element.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrollOffsets[index] ?? 0));
  element.querySelectorAll(FOCUSABLE)[focusedIndex]?.focus({ preventScroll: true });
}

/** Resolves to whether the page is now current. */
export async function refresh(url = location.href) {
  const page = await fetchDocument(url);
  const newElements = [...htmlById.keys()].map((id) => [id, page?.getElementById(id)]);
  if (newElements.some(([, newElement]) => !newElement)) return false; // no response, or another page, as after a session ends
  for (const [id, newElement] of newElements) {
    if (newElement.innerHTML === htmlById.get(id)) continue;
    htmlById.set(id, newElement.innerHTML);
    replaceContent(document.getElementById(id), newElement);
  }
  document.title = page.title;
  return true;
}

/** Refreshes at this interval while `shouldContinue()` is true and the tab is visible. */
export async function refreshWhile(intervalSeconds, shouldContinue = () => true) {
  while (shouldContinue()) {
    await new Promise((resolve) => setTimeout(resolve, intervalSeconds * 1000));
    if (!document.hidden) await refresh();
  }
}
