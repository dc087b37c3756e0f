// Ranks, ratios and the answer for a group of which only some cells are shown.
// With all of them shown, it agrees with results/statistics/ranking.py.

const figure = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 }).format;
const overlap = (one, other) => one.interval[0] <= other.interval[1] && other.interval[0] <= one.interval[1];
const areClose = (one, other) => one.interval[1] <= settings.close * other.interval[0] && other.interval[1] <= settings.close * one.interval[0];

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

// A cell with too few samples is ranked only if it has clearly lost.
function rankable(entries) {
  const candidates = entries.filter((entry) => entry.interval).sort((one, other) => one.seconds - other.seconds);
  const sampled = candidates.filter((entry) => !entry.hasTooFewSamples);
  const hasLost = (entry) => entry.seconds > sampled[0]?.seconds && !sampled.some((other) => overlap(entry, other));
  return candidates.filter((entry) => !entry.hasTooFewSamples || hasLost(entry));
}

// By tag, a standing for each shown cell that has a time. The ranked ones come first.
function rank(entries) {
  const timed = entries.filter((entry) => entry.seconds);
  const ranked = rankable(timed);
  const contenders = ranked.length ? ranked : timed.filter((entry) => !entry.isEstimate);
  const fastest = contenders.length ? Math.min(...contenders.map((entry) => entry.seconds)) : NaN;
  const standings = new Map([...ranked, ...timed].map((entry) => [entry.tag, { entry, slowdown: entry.seconds / fastest }]));
  for (const [first, ...others] of tiers(ranked)) {
    for (const entry of [first, ...others]) {
      const rivals = entry === first ? others : [first];
      const isTied = rivals.some((rival) => areClose(entry, rival));
      Object.assign(standings.get(entry.tag), { rank: ranked.indexOf(first) + 1, sharesRank: others.length > 0, isTied });
    }
  }
  return standings;
}

function rankText({ rank, sharesRank, isTied }) {
  if (!rank) return "";
  if (isTied) return `=${rank}`;
  return sharesRank ? `?${rank}` : `${rank}`;
}

function ratioText(one, other) {
  const ends = [one.interval[0] / other.interval[1], one.interval[1] / other.interval[0]];
  return `${figure(one.seconds / other.seconds)}× (${ends.map(figure).join("–")})`;
}

function showRanks(table, standings) {
  const headings = all("th", table).map((heading) => heading.textContent);
  const slowest = Math.max(10, ...[...standings.values()].map((standing) => (standing.rank ? standing.slowdown : 0)));
  for (const row of table.tBodies[0].rows) {
    const standing = standings.get(row.dataset.of);
    if (!standing) continue;
    const { entry, rank, slowdown } = standing;
    row.classList.toggle("fastest", rank === 1);
    row.cells[headings.indexOf("#")].textContent = rankText(standing);
    row.cells[headings.indexOf("× best")].textContent = slowdown ? (entry.isEstimate ? "~" : "") + figure(slowdown) : "–";
    row.querySelector(".bar i")?.style.setProperty("width", `${4 + (96 * Math.log(slowdown)) / Math.log(slowest)}%`);
  }
}

function showHeat(row, standings) {
  const { heatColours, heatShades } = settings;
  const backends = all("thead th", row.closest("table")).map((heading) => heading.dataset.backend);
  const hasRanks = [...standings.values()].some((standing) => standing.rank);
  for (const square of all("td", row)) {
    const best = [...standings.values()].find(({ entry }) => entry.backend === backends[square.cellIndex]);
    const label = square.querySelector("span");
    if (!label) continue;
    let text = "";
    if (best) {
      const { entry, rank, slowdown } = best;
      const times = `${slowdown < 999.5 ? figure(slowdown) : compact(slowdown).replace("K", "k")}×`;
      const translated = entry.isTranslated ? "‡" : "";
      if (rank) text = times + (entry.isPartial ? "*" : "") + (entry.isPatched ? "†" : "") + translated;
      else if (entry.isUnchecked) text = "unchecked";
      else text = hasRanks ? `~${times}${translated}` : entry.status;
    }
    const shade = best?.rank && Math.min(Math.round(heatShades * Math.log10(best.slowdown)), heatColours.length - 1);
    [square.style.background, square.style.color] = heatColours[shade] ?? ["", ""];
    square.classList.toggle("fastest", best?.rank === 1);
    label.textContent = text;
  }
}

function answer(standings) {
  const ranked = [...standings.values()].filter((standing) => standing.rank);
  if (!ranked.length) return "None of the cells shown is ranked.";
  const name = ({ entry }) => entry.name + (entry.isPartial ? " (partly checked)" : "");
  const [first, ...level] = ranked.filter((standing) => standing.rank === 1);
  const tied = level.filter((standing) => standing.isTied);
  const unclear = level.filter((standing) => !standing.isTied);
  const next = ranked.find((standing) => standing.rank > 1);
  const ties = tied.length ? `, tied with ${tied.map(name).join(" and ")}` : "";
  const sentences = [`Of the cells shown, use ${name(first)}${ties}.`, `It takes ${first.entry.figures}.`];
  if (next) sentences.push(`That is ${ratioText(next.entry, first.entry)} as fast as ${name(next)}.`);
  if (unclear.length) {
    sentences.push(`This run could not tell ${name(first)} from ${unclear.map(name).join(" or ")}: the intervals are too wide.`);
  }
  return sentences.join(" ");
}
