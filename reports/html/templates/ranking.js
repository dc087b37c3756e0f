// Ranks, ratios and the answer for a group of which only some cells are shown.
// With all of them shown, it agrees with results/statistics/ranking.py.

const figure = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 }).format;
const overlap = (one, other) => one.interval[0] <= other.interval[1] && other.interval[0] <= one.interval[1];

// A chain of small gaps is cut where it is clear, or else at the widest.
function tiers(cells) {
  if (cells.every((one) => cells.every((other) => overlap(one, other)))) return cells.length ? [cells] : [];
  const gaps = cells.slice(1).map((cell, at) => ({
    at: at + 1,
    isClear: !overlap(cells[at], cell),
    ratio: cell.seconds / cells[at].seconds,
  }));
  const [{ at }] = gaps.sort((one, other) => other.isClear - one.isClear || other.ratio - one.ratio);
  return [...tiers(cells.slice(0, at)), ...tiers(cells.slice(at))];
}

// By tag, for each shown cell that has a time. The entries come fastest first.
function rank(entries) {
  const timed = entries.filter((entry) => entry.seconds);
  const ranked = timed.filter((entry) => entry.interval);
  const fastest = (ranked[0] ?? timed.find((entry) => !entry.isEstimate))?.seconds;
  const places = new Map(timed.map((entry) => [entry.tag, { entry, slowdown: entry.seconds / fastest }]));
  for (const tier of tiers(ranked)) {
    for (const { tag } of tier) Object.assign(places.get(tag), { rank: ranked.indexOf(tier[0]) + 1, isTied: tier.length > 1 });
  }
  return places;
}

function showRanks(table, places) {
  const headings = all("th", table).map((heading) => heading.textContent);
  const slowest = Math.max(10, ...[...places.values()].map((place) => (place.rank ? place.slowdown : 0)));
  for (const row of table.tBodies[0].rows) {
    const place = places.get(row.dataset.of);
    if (!place) continue;
    const { entry, rank, isTied, slowdown } = place;
    row.classList.toggle("fastest", rank === 1);
    row.cells[headings.indexOf("#")].textContent = rank ? (isTied ? "=" : "") + rank : "";
    row.cells[headings.indexOf("× best")].textContent = slowdown ? (entry.isEstimate ? "~" : "") + figure(slowdown) : "–";
    row.querySelector(".bar i")?.style.setProperty("width", `${4 + (96 * Math.log(slowdown)) / Math.log(slowest)}%`);
  }
}

function showHeat(row, places) {
  const { heatColours, heatSteps } = settings;
  const backends = all("thead th", row.closest("table")).map((heading) => heading.dataset.backend);
  const hasRanks = [...places.values()].some((place) => place.rank);
  for (const square of all("td", row)) {
    const best = [...places.values()].find(({ entry }) => entry.backend === backends[square.cellIndex]);
    const label = square.querySelector("span");
    if (!label) continue;
    let text = "";
    if (best) {
      const { entry, rank, slowdown } = best;
      const times = `${slowdown < 999.5 ? figure(slowdown) : compact(slowdown).replace("K", "k")}×`;
      if (rank) text = times + (entry.isPartial ? "*" : "") + (entry.isPatched ? "†" : "");
      else if (entry.isUnchecked) text = "unchecked";
      else text = hasRanks ? `~${times}` : entry.status;
    }
    const step = best?.rank && Math.min(Math.round(heatSteps * Math.log10(best.slowdown)), heatColours.length - 1);
    [square.style.background, square.style.color] = heatColours[step] ?? ["", ""];
    square.classList.toggle("fastest", best?.rank === 1);
    label.textContent = text;
  }
}

function answer(places) {
  const ranked = [...places.values()].filter((place) => place.rank);
  if (!ranked.length) return "None of the cells shown is ranked.";
  const name = ({ entry }) => entry.name + (entry.isPartial ? " (partly checked)" : "");
  const [first, ...tied] = ranked.filter((place) => place.rank === 1);
  const next = ranked.find((place) => place.rank > 1);
  const ties = tied.length ? `, tied with ${tied.map(name).join(" and ")}` : "";
  const lead = next ? ` That is ${figure(next.slowdown)}× as fast as ${name(next)}.` : "";
  return `Of the cells shown, use ${name(first)}${ties}. It takes ${first.entry.figures}.${lead}`;
}
