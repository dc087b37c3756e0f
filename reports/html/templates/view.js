// From the state to every part of the page. reports/conditions.py explains data-of, -needs and -unless.

function readEntry([tag, backend, words, seconds, interval, name, figures, hasTooFewSamples]) {
  const [status, check, patch, translation] = words.split(" ");
  const marks = {
    isEstimate: status === "estimated",
    isPartial: check === "partial",
    isUnchecked: check === "unchecked",
    isPatched: patch === "patched",
    isTranslated: translation === "translated",
  };
  return { tag, backend, words, seconds, interval, name, figures, hasTooFewSamples, status, ...marks };
}

// A section's parts are itself, and its card and its row of the heat map.
const sections = new Map(
  all("[data-entries]").map((element) => [
    element.id,
    { element, title: element.querySelector("h2, h3").textContent, entries: JSON.parse(element.dataset.entries).map(readEntry), parts: [] },
  ]),
);
all("[data-section]").forEach((part) => sections.get(part.dataset.section).parts.push(part));

const tagsOf = (element, kind) => element.dataset[kind]?.split(" ") ?? [];

// A number such as n=30 must match whole, or it would find n=3000 too.
function hasWord(text, word) {
  return /^\w+=[\d.]+$/.test(word) ? text.split(/[\s:,()]+/).includes(word) : text.includes(word);
}

// A cell is found by its own words, or by the names in one of its rows, such as an operation's.
function select(section, { filter, hidden }) {
  const words = filter.toLowerCase().split(/\s+/);
  const entries = new Map(section.entries.filter((entry) => !hidden.includes(entry.backend)).map((entry) => [entry.tag, entry]));
  const matches = (tag, names = "") => {
    const entry = entries.get(tag);
    const text = entry && `${section.title} ${entry.backend} ${entry.words} ${names}`.toLowerCase();
    return entry && words.every((word) => hasWord(text, word));
  };
  const shown = new Set([...entries.keys()].filter((tag) => matches(tag)));
  const unmatched = new Set();
  for (const row of all("details tr[data-of]", section.element)) {
    const names = all(".name", row).map((cell) => cell.textContent).join(" ");
    const found = tagsOf(row, "of").filter((tag) => matches(tag, names));
    found.forEach((tag) => shown.add(tag));
    if (!found.length) unmatched.add(row);
  }
  // Ratios to a cell that is not shown would mean nothing.
  if (!tagsOf(section.element, "baseline").every((tag) => shown.has(tag))) shown.clear();
  return { shown, unmatched, showsRow: (tag, names) => shown.has(tag) && (!names || matches(tag, names)) };
}

function showSection(section, state) {
  const { shown, unmatched, showsRow } = select(section, state);
  const isShown = (tag) => shown.has(tag);
  const isWhole = section.entries.every((entry) => isShown(entry.tag));
  const standings = rank(section.entries.filter((entry) => isShown(entry.tag)));
  const isTimed = section.entries.some((entry) => entry.seconds);
  Object.assign(section, { shown, showsRow });
  for (const part of section.parts) {
    const own = (selector) => all(selector, part).filter((each) => each.closest("[data-section]") === part);
    part.hidden = !shown.size && !isWhole;
    for (const each of own("[data-of], [data-needs]")) {
      const isWanted = (!each.dataset.of || tagsOf(each, "of").some(isShown)) && tagsOf(each, "needs").every(isShown);
      each.toggleAttribute("hidden", !isWanted || tagsOf(each, "unless").some(isShown) || unmatched.has(each));
    }
    own("details:has(tbody)").forEach((details) => (details.hidden = !details.querySelector("tbody tr:not([hidden])")));
    own(".whole").forEach((each) => (each.hidden = !isWhole));
    own(".partial").forEach((each) => Object.assign(each, { hidden: isWhole || !isTimed, textContent: answer(standings) }));
    if (isTimed && part.matches(".heat tr")) showHeat(part, standings);
    if (isTimed) own("table.results").forEach((table) => showRanks(table, standings));
  }
}

function show(state) {
  sections.forEach((section) => showSection(section, state));
  all("table.data").forEach((table, number) => sortTable(table, state.sorted.get(String(number))));
  // What only holds sections goes with the last of them.
  for (const holder of all(".holder")) holder.hidden = !holder.querySelector("[data-section]:not([hidden])");
  for (const link of all("nav a[href^='#']")) link.hidden = document.getElementById(link.hash.slice(1)).hidden;
  showHeatColumns();
  all(".faults").forEach(showFaults);

  const shown = [...sections.values()].reduce((sum, section) => sum + section.shown.size, 0);
  const isNarrowed = state.filter.trim() || state.hidden.length;
  document.getElementById("narrowed").hidden = !isNarrowed;
  document.getElementById("outcome").textContent = shown
    ? "Ranks and ratios refer to the cells that are shown."
    : "Nothing matches.";
}

// A card names its first few faults, and counts the others.
function showFaults(list) {
  const shown = all("a", list).filter((link) => !link.closest("[hidden]"));
  shown.forEach((link, at) => link.classList.toggle("counted", at >= settings.namedFaults));
  const more = list.querySelector(".more");
  more.hidden = shown.length <= settings.namedFaults;
  more.querySelector("span").textContent = shown.length - settings.namedFaults;
}

function showHeatColumns() {
  const rows = all(".heat tbody tr").map((row) => sections.get(row.dataset.section));
  const inUse = new Set(rows.flatMap(({ entries, shown }) => entries.filter(({ tag }) => shown.has(tag)).map(({ backend }) => backend)));
  for (const heading of all(".heat th[data-backend]")) {
    for (const row of all(".heat tr")) row.cells[heading.cellIndex].hidden = !inUse.has(heading.dataset.backend);
  }
}
