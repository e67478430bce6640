// Progressive enhancement: every page and every button works without this file.

const queryOne = (selector) => document.querySelector(selector);
const queryAll = (selector) => [...document.querySelectorAll(selector)];

// A reload must not repeat the notice, and the history must not keep the token.
const pageUrl = new URL(location.href);
for (const name of ["notice", "n", "token"]) pageUrl.searchParams.delete(name);
history.replaceState(null, "", pageUrl);

// Refreshing

const live = queryOne("#live");
const isLive = () => live.getAttribute("aria-pressed") === "true";
let pointerIsDown = false;

// Do not refresh during a click, a text selection, keyboard focus or unsent input.
const isInUse = () =>
  pointerIsDown || !getSelection().isCollapsed ||
  queryOne(":is(main, #sections) :focus-visible") ||
  queryAll("main input[name=payload]").some((input) => input.value);

function setLiveLabel(text, stale = false) {
  live.textContent = text;
  live.classList.toggle("stale", stale);
}

function replacePage(page) {
  for (const { id, open } of queryAll("details[id]")) {
    page.getElementById(id)?.toggleAttribute("open", open);
  }
  for (const id of ["main", "sections"]) {
    document.getElementById(id).replaceWith(page.getElementById(id));
  }
}

async function refresh() {
  if (!isLive() || document.hidden) return;
  try {
    const response = await fetch(pageUrl, { redirect: "error", signal: AbortSignal.timeout(20000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("sections")) throw new Error("This is not a page of the dashboard.");
    if (!isLive()) return;
    setLiveLabel(isInUse() ? "Holding" : "Live");
    if (!isInUse()) replacePage(page);
  } catch {
    setLiveLabel("Out of date", true);
  }
}

function scheduleRefresh() {
  const seconds = queryOne("main").dataset.refresh;
  live.hidden = !seconds;
  if (seconds) setTimeout(() => refresh().then(scheduleRefresh), seconds * 1000);
}

live.addEventListener("click", () => {
  live.setAttribute("aria-pressed", !isLive());
  setLiveLabel(isLive() ? "Live" : "Paused");
});
for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(type, () => (pointerIsDown = type === "pointerdown"));
}
scheduleRefresh();

// Selecting jobs

const boxes = queryAll(".select [type=checkbox]");
const selectAll = queryOne("[data-select-all]");

function updateSelection() {
  const selectedCount = boxes.filter((box) => box.checked).length;
  selectAll.checked = selectedCount === boxes.length;
  selectAll.indeterminate = selectedCount > 0 && selectedCount < boxes.length;
  queryOne("[data-selected-count]").textContent = selectedCount || "";
  for (const button of queryAll("[data-needs-selection]")) button.disabled = !selectedCount;
}

if (selectAll) {
  selectAll.parentElement.hidden = false;
  addEventListener("change", ({ target }) => {
    if (target === selectAll) for (const box of boxes) box.checked = target.checked;
    updateSelection();
  });
  addEventListener("pageshow", updateSelection); // Going back restores the boxes.
  updateSelection();
}

// The server ignores a second click too, but its notice would replace that of the first.
let submittedAt = 0;

addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  const isRepeat = Date.now() - submittedAt < 3000;
  if (isRepeat || (question && !confirm(question))) event.preventDefault();
  else submittedAt = Date.now();
});
addEventListener("pageshow", () => (submittedAt = 0));

// The keyboard

const getFocusedRow = () => document.activeElement.closest("tr");

function moveFocus(step) {
  const links = queryAll("[data-row]");
  const current = links.findIndex((link) => link.closest("tr") === getFocusedRow());
  links[Math.max(current + step, 0)]?.focus();
}

const shortcuts = {
  "/": () => queryOne("#search").focus(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  x: () => getFocusedRow()?.querySelector(".select [type=checkbox]")?.click(),
};
let lastKey;

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=checkbox])")) return;
  const section = lastKey === "g" && queryAll("#sections a").find((link) => link.dataset.key === key);
  lastKey = key;
  if (section) {
    section.click();
  } else if (Object.hasOwn(shortcuts, key)) {
    event.preventDefault();
    shortcuts[key]();
  }
});
