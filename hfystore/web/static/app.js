"use strict";
// Asking, searching and explaining, and moving between the views.

const conversation = [];
let answering = null;

function hitCard(hit, label) {
  return el("li", { className: "card" },
    el("div", { className: "row" },
      el("button", { className: "link", onclick: () => openDocument(hit) }, `${label} ${placeOf(hit)}`),
      el("span", { className: "score", title: "Score" }, hit.score.toFixed(2))),
    el("p", { className: "excerpt" }, hit.text));
}

function whyButton(query) {
  const onclick = () => {
    $("#why input").value = query;
    location.hash = "why";
    $("#why form").requestSubmit();
  };
  return el("button", { className: "quiet", onclick }, "Why these passages?");
}

async function ask(question) {
  const text = el("p", { className: "answer busy" });
  const turn = el("article", {}, el("h2", {}, question), text);
  $("#turns").prepend(turn);
  $("#ask .hint").hidden = true;
  $("#forget").hidden = false;
  $("#ask [type=submit]").textContent = "Stop";
  answering = new AbortController();
  const messages = [...conversation, { role: "user", content: question }];
  try {
    const response = await call("v1/chat/completions", { messages, stream: true, list_sources: false }, answering.signal);
    for await (const { choices: [choice], citations, abstained, closest } of valuesIn(response)) {
      text.append(choice.delta.content ?? "");
      if (!choice.finish_reason) continue;
      if (choice.finish_reason === "length") text.append(" …");
      const [label, hits] = closest.length ? ["Closest passages", closest] : ["Citations", citations];
      if (closest.length) turn.append(el("p", { className: "hint" }, "The closest passages:"));
      turn.append(el("ol", { "aria-label": label }, hits.map((hit, n) => hitCard(hit, `[${n + 1}]`))), whyButton(question));
      // A question off the topic would mislead the next search.
      if (!abstained) conversation.push(messages.at(-1), { role: "assistant", content: text.textContent });
    }
  } catch (error) {
    turn.append(error.name === "AbortError" ? notice("Stopped.") : notice(error.message, "error"));
  }
  text.classList.remove("busy");
  $("#ask [type=submit]").textContent = "Ask";
  answering = null;
}

function onSubmit(view, handle) {
  $(`#${view} form`).onsubmit = (event) => {
    event.preventDefault();
    handle($(`#${view} input`).value.trim(), event);
  };
}

onSubmit("ask", (question) => {
  if (answering) return answering.abort();
  if (!question) return;
  $("#ask input").value = "";
  ask(question);
});

$("#forget").onclick = () => {
  answering?.abort();
  conversation.length = 0;
  $("#turns").replaceChildren();
  $("#forget").hidden = true;
  $("#ask .hint").hidden = false;
  $("#ask input").focus();
};

function filterIn(input) {
  try {
    return input.value.trim() ? JSON.parse(input.value) : null;
  } catch {
    throw new Error('The filter must be JSON, such as {"team": "boats"}.');
  }
}

onSubmit("search", (query) => query && fill($("#hits"), "Searching…", async (signal) => {
  const { hits } = await callJson("v1/search", { query, where: filterIn($("#where")) }, signal);
  if (!hits.length) return notice("No passage was found.");
  return [el("ol", {}, hits.map((hit, n) => hitCard(hit, `${n + 1}.`))), whyButton(query)];
}));

onSubmit("why", (query) => query && fill($("#reasons"), "Running the steps…", async (signal) =>
  whyView(await callJson("v1/explain", { query, steps: Number($("#steps").value) || null }, signal))));

function route() {
  const views = [...document.querySelectorAll("main > section")];
  const view = views.find((one) => location.hash === `#${one.id}`) ?? views[0];
  for (const one of views) {
    one.hidden = one !== view;
    $(`nav [href="#${one.id}"]`).ariaCurrent = one === view ? "page" : null;
  }
  if (view.id === "documents") showDocuments();
  else view.querySelector("input").focus({ preventScroll: true });
  scrollTo(0, 0);
}

document.onkeydown = (event) => {
  if (event.key === "Escape" && !$("dialog[open]")) answering?.abort();
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    $("main > section:not([hidden]) input").focus();
  }
};

onhashchange = route;
route();
showInfo().catch((error) => ($("#about").textContent = error.message));
