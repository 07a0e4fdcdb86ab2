// This Source Code Form is subject to the terms of the Mozilla Public
// License, v. 2.0. If a copy of the MPL was not distributed with this
// file, You can obtain one at http://mozilla.org/MPL/2.0/.

// The page fetches itself again and again. A stream would take one of the browser's six connections to a host for each open tab.
const pause = 700;
const patience = 4000;

const byID = (id) => document.getElementById(id);

// What a node is known by from one fetch to the next. Rows change places, and the focus must stay with its machine.
const identity = (node) => node.nodeName + (node.id || (node.nodeName === "TR" && node.querySelector("td a")?.search) || node.getAttribute?.("value") || "");

// morph changes only what differs, which keeps the focus, a selection, typed text and what is scrolled or folded.
function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }

  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }

  const spare = Map.groupBy(shown.childNodes, identity);
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });

  for (const unused of [...spare.values()].flat()) unused.remove();
  children.forEach((child, i) => shown.childNodes[i] === child || shown.insertBefore(child, shown.childNodes[i] ?? null));
}

let timer;
let latest = 0;
let heard = new Date();

async function refresh() {
  const mine = ++latest;
  clearTimeout(timer);

  const text = await fetch(location.href, { signal: AbortSignal.timeout(patience) })
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);

  if (mine !== latest) return;
  if (!document.hidden) timer = setTimeout(refresh, byID("loading") ? pause / 4 : pause);

  byID("gone").hidden = text !== null;

  if (text === null) {
    byID("gone").querySelector("time").textContent = heard.toLocaleString();
    byID("live").className = "stale";
    Object.assign(byID("connection"), { className: "state broken", textContent: "not live" });
    return;
  }

  const fresh = new DOMParser().parseFromString(text, "text/html");
  const focused = document.activeElement;

  heard = new Date();
  document.title = fresh.title;
  morph(byID("live"), fresh.getElementById("live"));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function show(query) {
  history.replaceState(null, "", location.pathname + query);
  refresh();
}

function search(event) {
  const form = event.target.closest("form");
  if (event.type === "submit") event.preventDefault();
  show("?" + new URLSearchParams([...new FormData(form)].filter(([, value]) => value)));
}

async function copy(text) {
  byID("toast").textContent = await navigator.clipboard.writeText(text).then(() => "Copied", () => "The browser refused to copy: select the text instead");
  setTimeout(() => (byID("toast").textContent = ""), 3000);
}

document.addEventListener("input", search);
document.addEventListener("submit", search);
document.addEventListener("visibilitychange", () => document.hidden || refresh());

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-copy]")) copy(event.target.nextElementSibling.textContent);

  if (event.target.matches("[data-stay]") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    show(event.target.search);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && byID("search") && event.target !== byID("search")) {
    event.preventDefault();
    byID("search").focus();
  }
});

timer = setTimeout(refresh, pause / 4);
