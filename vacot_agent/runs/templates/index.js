const PAGE = 100;
const $ = (selector) => document.querySelector(selector);
const rows = [...$("#runs tbody").rows];
const filters = [...document.querySelectorAll("[aria-pressed]")];
const headers = [...document.querySelectorAll("#runs th")];
const collator = new Intl.Collator(undefined, { numeric: true });

// The address holds the filter, the search, the sort and the page, so Back and a reload keep them.
const asked = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function change(update) {
  const kept = Object.entries({ ...asked(), page: "", ...update }).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(kept)}`);
  show();
  scrollTo(0, Math.min(scrollY, $("#runs").parentNode.offsetTop - $("nav").offsetHeight));
}

function sorted(found, header, sign) {
  return found.sort((one, other) => {
    const [a, b] = [one, other].map((row) => row.cells[header.cellIndex]);
    const emptyLast = !a.textContent - !b.textContent;
    return emptyLast || sign * (a.dataset.value - b.dataset.value || collator.compare(a.textContent, b.textContent));
  });
}

function show() {
  const { filter, search = "", sort, down, page } = asked();
  const pressed = filters.find((button) => button.value === filter) ?? filters[0];
  const header = headers.find((each) => each.textContent === sort), words = search.toLowerCase().split(/\s+/);
  filters.forEach((button) => (button.ariaPressed = String(button === pressed)));
  headers.forEach((each) => (each.ariaSort = each !== header ? null : down ? "descending" : "ascending"));
  if ($("input").value !== search) $("input").value = search;

  const found = rows.filter((row) => {
    const text = row.textContent.toLowerCase(), { status, attention } = pressed.dataset;
    const wanted = attention ? row.dataset.attention : status === undefined || row.dataset.status === status;
    return wanted && words.every((word) => text.includes(word));
  });
  const pages = Math.ceil(found.length / PAGE), number = Math.max(1, Math.min(parseInt(page) || 1, pages));
  const first = (number - 1) * PAGE;
  const shown = (header ? sorted(found, header, down ? -1 : 1) : found).slice(first, first + PAGE);
  $("#runs tbody").replaceChildren(...shown);
  $("#shown").textContent = found.length ? `${first + 1}–${first + shown.length} of ${found.length}` : "no match";
  Object.assign($("#previous"), { disabled: number === 1, onclick: () => change({ page: number - 1 }) });
  Object.assign($("#next"), { disabled: number >= pages, onclick: () => change({ page: number + 1 }) });
}

for (const button of filters) button.onclick = () => change({ filter: button.value });
for (const header of headers) {
  header.onclick = () => change({ sort: header.textContent, down: header.ariaSort === "ascending" });
}
$("input").oninput = () => change({ search: $("input").value });
addEventListener("hashchange", show);
show();
