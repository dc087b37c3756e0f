// Downloads, each of what is shown.

const PAPER = { ink: "#1f2328", muted: "#59636e", line: "#d8dee4" }; // whatever the page's theme is
const TITLE = { characters: 72, lineHeight: 12, size: 9 };

function download(name, blob) {
  Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(blob) }).click();
}

// `anchor` names one section; without it, every section that has such rows is in the file.
async function saveCsv(name, anchor) {
  const bytes = Uint8Array.from(atob(document.getElementById("downloads").content.textContent), (each) => each.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { headings, lines } = (await new Response(unpacked).json())[name];
  const wanted = lines.filter(([section, tag, names]) => section === (anchor ?? section) && sections.get(section).showsRow(tag, names));
  const parts = ["\ufeff", headings, ...wanted.map((line) => line.at(-1))]; // Excel needs the mark to read UTF-8
  download(`${anchor ?? `gradmark-${name}`}.csv`, new Blob(parts, { type: "text/csv" }));
}

// With a title, since a file has no page around it.
function standalone(figure) {
  const svg = figure.querySelector("svg").cloneNode(true);
  svg.prepend(...all("defs", svg)); // a marker's shape is defined in the first mark that uses it
  all("[hidden]", svg).forEach((mark) => mark.remove());
  const wrapped = (text) => text.match(new RegExp(`\\S.{0,${TITLE.characters}}(?=\\s|$)|\\S{${TITLE.characters}}`, "g")) ?? [];
  const heading = wrapped(sections.get(figure.closest("[data-section]").dataset.section).title);
  const lines = [...heading, ...wrapped(figure.querySelector("figcaption").textContent)];
  const { width, height } = svg.viewBox.baseVal;
  const room = TITLE.lineHeight * (lines.length + 0.5);
  lines.forEach((line, at) => {
    const text = Object.assign(document.createElementNS(svg.namespaceURI, "text"), { textContent: line });
    text.setAttribute("style", `font-size:${TITLE.size}px;fill:var(--${at < heading.length ? "ink" : "muted"})`);
    text.setAttribute("x", 4);
    text.setAttribute("y", TITLE.lineHeight * (at + 1) - room);
    svg.append(text);
  });
  svg.setAttribute("viewBox", `0 ${-room} ${width} ${height + room}`);
  svg.setAttribute("height", `${height + room}pt`);
  svg.setAttribute("style", "background:#fff;font-family:sans-serif");
  for (const each of all("[style]", svg)) {
    each.setAttribute("style", each.getAttribute("style").replace(/var\(--(\w+)\)/g, (_, name) => PAPER[name]));
  }
  return new XMLSerializer().serializeToString(svg);
}

function saveSvg(figure) {
  download(`${figure.dataset.name}.svg`, new Blob([standalone(figure)], { type: "image/svg+xml" }));
}

async function savePng(figure) {
  const image = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(standalone(figure))}` });
  await image.decode();
  const size = { width: 4 * image.width, height: 4 * image.height };
  const canvas = Object.assign(document.createElement("canvas"), size);
  canvas.getContext("2d").drawImage(image, 0, 0, size.width, size.height);
  canvas.toBlob((blob) => download(`${figure.dataset.name}.png`, blob));
}
