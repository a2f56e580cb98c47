"use strict";
// The documents: dropping files, browsing, reading and deleting.

const PAGE = 20;
const AROUND = 20000; // characters shown on each side of a passage
let offset = 0;
let info = {};

async function showInfo() {
  info = await callJson("v1/info");
  $("#about").textContent = `${info.path} · ${counted(info.documents, "document")} · ${info.model.split(/[\\/]/).pop()}`;
  $("#empty").hidden = info.documents > 0;
  $("#drop").hidden = info.read_only;
}

function openDocument(item) {
  const viewer = $("#viewer");
  $("#viewer h2").textContent = placeOf(item);
  $("#viewer small").textContent = item.id;
  if (!viewer.open) viewer.showModal();
  return fill($("#viewer .text"), "Opening…", async (signal) => {
    const [found] = (await callJson("v1/documents/get", { ids: [item.id] }, signal)).documents;
    if (!found) throw new Error("This document has been deleted.");
    const letters = Array.from(found.text); // offsets count code points, not UTF-16 units
    const part = (from, to) => letters.slice(Math.max(from, 0), to).join("").replaceAll("\f", "\n");
    const { start = 0, end = 0 } = item;
    if (end && part(start, end) !== item.text.replaceAll("\f", "\n")) throw new Error("This document has changed: search again.");
    const mark = end > start && el("mark", {}, part(start, end));
    if (mark) setTimeout(() => mark.scrollIntoView({ block: "center" }));
    const fields = Object.entries(found.metadata).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
    return [
      fields.length && el("p", { className: "muted" }, fields.join(" · ")),
      start > AROUND && "… ", part(start - AROUND, start), mark, part(end, end + AROUND),
      letters.length > end + AROUND && ` … (${counted(letters.length - end - AROUND, "more character")})`,
    ];
  });
}

function documentRow(item) {
  async function remove() {
    if (!confirm(`Delete “${nameOf(item)}” from the bank?`)) return;
    try {
      await call("v1/documents/delete", { ids: [item.id] });
      await showDocuments();
      $("#list").focus();
    } catch (error) {
      $("#list").prepend(notice(error.message, "error"));
    }
  }
  return el("li", { className: "card row" },
    el("div", {},
      el("button", { className: "link", onclick: () => openDocument(item) }, nameOf(item)),
      el("p", { className: "muted line" }, item.text)),
    !info.read_only && el("button", { className: "quiet", onclick: remove, "aria-label": `Delete ${nameOf(item)}` }, "Delete"));
}

function showDocuments() {
  return fill($("#list"), "Loading…", async (signal) => {
    await showInfo();
    if (offset >= info.documents) offset = Math.max(0, Math.ceil(info.documents / PAGE) - 1) * PAGE;
    const { documents, total } = await callJson(`v1/documents?limit=${PAGE}&offset=${offset}&characters=200`, null, signal);
    if (!total) return notice("There are no documents yet.");
    const turn = (label, to) =>
      el("button", { className: "quiet", disabled: to < 0 || to >= total, onclick: () => { offset = to; showDocuments().then(() => $("#list").focus()); } }, label);
    return [
      el("ul", {}, documents.map(documentRow)),
      el("div", { className: "row pager" }, turn("Previous", offset - PAGE),
        el("span", { className: "muted" }, `${offset + 1}–${offset + documents.length} of ${total}`), turn("Next", offset + PAGE)),
    ];
  });
}

async function uploadOne(file, name, state) {
  const { total } = await callJson("v1/documents/get", { ids: [name] });
  const mayReplace = !total || name.includes("/") || confirm(`Replace the stored ${name}?`);
  if (!mayReplace) return state.replaceChildren("not replaced");
  const bar = el("progress", { max: 1, "aria-label": `Progress of ${name}` });
  state.replaceChildren(bar);
  const form = new FormData();
  form.append("files", file, name);
  form.append("from_folder", name.includes("/"));
  for await (const { progress, report } of valuesIn(await call("v1/documents/upload?progress=true", form))) {
    if (progress?.done_bytes) bar.value = progress.done_bytes / progress.total_bytes;
    if (!report) continue;
    const done = ["added", "updated", "unchanged", "removed"].filter((kind) => report[kind].length).map((kind) => `${report[kind].length} ${kind}`);
    const reasons = [...new Set([...report.failed, ...report.skipped].map(([, reason]) => reason))];
    state.className = report.failed.length ? "failed" : "muted";
    return state.replaceChildren([...done, ...reasons.slice(0, 3)].join("; "));
  }
  throw new Error("The connection was lost.");
}

let uploads = Promise.resolve();

function upload(file, name = file.name) {
  const state = el("span", { className: "muted" }, "waiting");
  $("#uploads").append(el("li", { className: "row" }, el("span", { className: "line" }, name), state));
  const last = (uploads = uploads
    .then(() => uploadOne(file, name, state))
    .catch((error) => Object.assign(state, { className: "failed", textContent: error.message }))
    .then(() => last === uploads && showDocuments()));
}

function uploadEntry(entry) {
  if (entry.isFile) return entry.file((file) => upload(file, entry.fullPath.slice(1)));
  const reader = entry.createReader();
  const readMore = () => reader.readEntries((entries) => {
    entries.filter((one) => !/^(\.|node_modules$|venv$|__pycache__$)/.test(one.name)).forEach(uploadEntry);
    if (entries.length) readMore();
  });
  readMore();
}

$("#files").onchange = ({ target }) => {
  [...target.files].forEach((file) => upload(file));
  target.value = "";
};
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  location.hash = "documents";
  for (const item of [...event.dataTransfer.items].filter((one) => one.kind === "file")) {
    const entry = item.webkitGetAsEntry();
    if (entry) uploadEntry(entry);
    else upload(item.getAsFile());
  }
};
