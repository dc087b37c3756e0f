// The controls. Each changes the state, and the state alone decides what is shown.

const controls = document.getElementById("controls");
const filterBox = document.getElementById("filter");
const backendBoxes = all("[type=checkbox]", controls);
let state;

function use(next) {
  state = next;
  if (filterBox.value !== state.filter) filterBox.value = state.filter;
  backendBoxes.forEach((box) => (box.checked = !state.hidden.includes(box.value)));
  show(state);
}

function change(parts) {
  use({ ...state, ...parts });
  writeState(state);
}

// A link to something that is hidden or folded away brings it back.
function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  if (target.closest("[hidden]")) change({ filter: "", hidden: [] });
  target.closest("details")?.setAttribute("open", "");
  target.scrollIntoView();
}

function button(text, onClick) {
  const made = Object.assign(document.createElement("button"), { type: "button", textContent: text });
  made.addEventListener("click", onClick);
  return made;
}

all("table.data").forEach((table, number) => {
  for (const heading of all("th", table)) {
    const sort = () => {
      const column = heading.cellIndex + 1;
      const choice = String(table.choice === String(column) ? -column : column);
      change({ sorted: new Map([...state.sorted, [String(number), choice]]) });
    };
    heading.replaceChildren(button(heading.textContent, sort));
  }
});
for (const figure of all("figure")) {
  figure.append(button("Save SVG", () => saveSvg(figure)), button("Save PNG", () => savePng(figure)));
}
for (const each of all("[data-download]")) {
  each.addEventListener("click", () => saveCsv(each.dataset.download, each.closest("[data-section]")?.dataset.section));
}
controls.addEventListener("submit", (event) => event.preventDefault());
controls.addEventListener("input", () =>
  change({ filter: filterBox.value, hidden: backendBoxes.filter((box) => !box.checked).map((box) => box.value) }));
document.getElementById("show-all").addEventListener("click", () => change({ filter: "", hidden: [] }));

// After Back, a browser restores the controls by itself, and late.
for (const event of ["pageshow", "popstate"]) addEventListener(event, () => use(readState()));
addEventListener("hashchange", revealTarget);
all(".scripted").forEach((each) => (each.hidden = false));
use(readState());
revealTarget();
