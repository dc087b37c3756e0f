// Sorting a table by one column, by the value that each of its texts stands for.

function valueOf(cell) {
  const [, number, unit] = cell.textContent.match(/^[~=?+<\s]*(-?[\d,]*\.?\d+(?:e[-+]?\d+)?) ?(\S*)/) ?? [];
  return number ? Number(number.replaceAll(",", "")) * (settings.units[unit] ?? 1) : NaN;
}

// `choice` is a column's number from 1, negative to descend; or nothing, for the page's own order.
function sortTable(table, choice) {
  if (table.choice === choice) return;
  table.choice = choice;
  table.unsorted ??= [...table.tBodies[0].rows];
  const headings = all("th", table);
  const heading = headings[Math.abs(choice) - 1];
  const sign = Math.sign(choice);
  headings.forEach((each) => each.removeAttribute("aria-sort"));
  heading?.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const cell = (row) => row.cells[heading.classList.contains("bar") ? 0 : heading.cellIndex];
  const byName = (one, other) => sign * cell(one).textContent.localeCompare(cell(other).textContent, "en", { numeric: true });
  // No order may put an estimate first, so it stays last with the rows that have no figure.
  const value = (row) => (row.matches(".estimated, .rest") ? NaN : valueOf(cell(row)));
  const byValue = (one, other) => isNaN(value(one)) - isNaN(value(other)) || sign * (value(one) - value(other)) || 0;
  const isByValue = heading && !heading.classList.contains("name");
  const rows = [...table.unsorted];
  table.tBodies[0].append(...(heading ? rows.sort(isByValue ? byValue : byName) : rows));
  table.querySelector("caption")?.toggleAttribute("hidden", !isByValue);
}
