"use strict";
// The page is whole without this: it adds sorting, filtering, hiding and saving.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function button(text, onClick) {
  const made = Object.assign(document.createElement("button"), { type: "button", textContent: text });
  made.addEventListener("click", onClick);
  return made;
}

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  all("th", table).forEach((each) => each.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const isName = (cell) => cell.classList.contains("name");
  const figure = (cell) => parseFloat(cell.dataset.key ?? cell.textContent);
  const order = (one, other) => {
    const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex]);
    if (isName(a)) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    // A row without a figure stays last, whichever way the column runs.
    return isNaN(figure(a)) - isNaN(figure(b)) || sign * (figure(a) - figure(b)) || 0;
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(order));
}

function filterRows(query) {
  const words = query.toLowerCase().split(/\s+/);
  for (const table of all("table.data")) {
    const part = table.closest("article, section");
    const title = part.querySelector("h3, h2").textContent;
    const rows = [...table.tBodies[0].rows];
    for (const row of rows) {
      const text = [title, row.className, ...[...row.cells].map((cell) => cell.textContent)];
      row.hidden = !words.every((word) => text.join(" ").toLowerCase().includes(word));
    }
    part.hidden = part.matches("article") && rows.every((row) => row.hidden);
  }
}

function download(name, href) {
  Object.assign(document.createElement("a"), { download: name, href }).click();
}

// For paper: light colours, whatever the page's theme is.
function standalone(figure) {
  const svg = figure.querySelector("svg").cloneNode(true);
  all("#controls input:not(:checked)[type=checkbox]").forEach((box) =>
    all(`.${box.value}`, svg).forEach((mark) => mark.remove()));
  svg.setAttribute("style", "background:#fff;font-family:sans-serif");
  const colours = { ink: "#1f2328", muted: "#59636e", line: "#d8dee4" };
  for (const each of all("[style]", svg)) {
    each.setAttribute("style", each.getAttribute("style").replace(/var\(--(\w+)\)/g, (_, name) => colours[name]));
  }
  return "data:image/svg+xml," + encodeURIComponent(new XMLSerializer().serializeToString(svg));
}

async function savePng(figure) {
  const image = Object.assign(new Image(), { src: standalone(figure) });
  await image.decode();
  const size = { width: 4 * image.width, height: 4 * image.height };
  const canvas = Object.assign(document.createElement("canvas"), size);
  canvas.getContext("2d").drawImage(image, 0, 0, size.width, size.height);
  download(`${figure.dataset.name}.png`, canvas.toDataURL());
}

for (const heading of all("table.data thead th")) {
  heading.replaceChildren(button(heading.textContent, () => sortBy(heading)));
}
for (const figure of all("figure")) {
  figure.append(
    button("Save SVG", () => download(`${figure.dataset.name}.svg`, standalone(figure))),
    button("Save PNG", () => savePng(figure)),
  );
}
const controls = document.getElementById("controls");
controls.hidden = false;
controls.addEventListener("submit", (event) => event.preventDefault());
controls.addEventListener("input", ({ target }) => {
  if (target.type === "checkbox") document.body.classList.toggle(`hide-${target.value}`, !target.checked);
  else filterRows(target.value);
});
