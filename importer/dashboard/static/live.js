// Keeps the page current by fetching it again. Only the parts that changed are replaced, so the
// scroll position and the focus stay. Everything else works without this script.
const main = document.querySelector("main");

async function refresh() {
  // Built anew, because fetch refuses a URL that holds a password.
  const url = location.origin + location.pathname + location.search;
  const response = await fetch(url, { signal: AbortSignal.timeout(60000) });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  const [before, after] = [[...main.children], [...fresh.children]];
  after.forEach((part, n) => {
    if (!before[n]) main.append(part);
    else if (!before[n].isEqualNode(part)) before[n].replaceWith(part);
  });
  before.slice(after.length).forEach((part) => part.remove());
  main.dataset.refresh = fresh.dataset.refresh;
  document.title = page.title;
}

async function follow() {
  const stale = document.querySelector("#stale");
  while (Number(main.dataset.refresh)) {
    await new Promise((wake) => setTimeout(wake, main.dataset.refresh * 1000));
    if (document.hidden || !getSelection().isCollapsed || main.matches(":active")) continue;
    stale.hidden = await refresh().then(() => true, () => false);
  }
}

follow();
