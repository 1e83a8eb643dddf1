// Keeps the page current: fetches it again and patches what has changed, so that scrolling,
// focus and selection survive.
"use strict";

const TIMEOUT_MS = 8000;
let timer;
let newest = 0;

function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.nodeName === "FORM" && fresh.nodeName === "FORM") return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, index) => olds[index] ? patch(olds[index], child) : old.append(child));
  olds.slice(freshes.length).forEach(child => child.remove());
}

async function fetchMain() {
  // Without the user name and password that the address may hold, which fetch refuses.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return page.querySelector("main[data-refresh]");
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const turn = ++newest;
  const fresh = await fetchMain().catch(() => null);
  if (turn !== newest) return;
  if (fresh) patch(document.querySelector("main"), fresh);
  document.body.classList.toggle("disconnected", !fresh);
  schedule();
}

function schedule() {
  timer = setTimeout(refresh, 1000 * document.querySelector("main").dataset.refresh);
}

document.addEventListener("visibilitychange", refresh);
document.addEventListener("input", ({ target: { form } }) => {
  history.replaceState(null, "", "?" + new URLSearchParams(new FormData(form)));
  refresh();
});
schedule();
