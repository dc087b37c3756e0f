"use strict";
// The page is whole without the script, which adds filtering, hiding, sorting and saving.
// All that the reader has chosen is in the URL, so that Back works and a view can be shared.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const settings = JSON.parse(document.body.dataset.settings);

function readState() {
  const query = new URLSearchParams(location.search);
  return {
    filter: query.get("filter") ?? "",
    hidden: query.getAll("hide"), // backends
    sorted: new Map(query.getAll("sort").map((each) => each.split(":"))), // columns, by table; negative if descending
  };
}

function writeState({ filter, hidden, sorted }) {
  const url = new URL(location);
  url.search = new URLSearchParams([
    ...(filter ? [["filter", filter]] : []),
    ...hidden.map((backend) => ["hide", backend]),
    ...[...sorted].map((each) => ["sort", each.join(":")]),
  ]);
  try {
    history.replaceState(null, "", url);
  } catch {
    // A viewer that embeds the page may forbid it. The view is then only not shareable.
  }
}
