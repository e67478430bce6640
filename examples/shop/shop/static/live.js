// Poll the page and replace each element that has data-waiting, until none has it.
async function refresh() {
  const waiting = document.querySelectorAll("[data-waiting]");
  if (!waiting.length) return;
  try {
    const html = await (await fetch(location.href)).text();
    const page = new DOMParser().parseFromString(html, "text/html");
    for (const element of waiting) {
      if (element.querySelector(":popover-open")) continue; // Replacing it would close the popover.
      element.replaceWith(page.getElementById(element.id) ?? element);
    }
  } finally {
    setTimeout(refresh, 400);
  }
}

setTimeout(refresh, 400);
