"use strict";
// Calls to the server.

let keyPrompt = null;

function askForKey(wasWrong) {
  keyPrompt ??= new Promise((resolve, reject) => {
    $("#key-wrong").hidden = !wasWrong;
    $("#key").returnValue = "";
    $("#key").onclose = () => {
      keyPrompt = null;
      if (!$("#key").returnValue) return reject(new Error("This server needs its API key."));
      sessionStorage.setItem("apiKey", $("#key input").value.trim());
      resolve();
    };
    $("#key").showModal();
  });
  return keyPrompt;
}

async function call(path, body, signal) {
  const isJson = body && !(body instanceof FormData);
  for (;;) {
    const key = sessionStorage.getItem("apiKey");
    const headers = { ...(isJson && { "Content-Type": "application/json" }), ...(key && { Authorization: `Bearer ${key}` }) };
    const options = { method: body ? "POST" : "GET", headers, signal, body: isJson ? JSON.stringify(body) : body };
    const response = await fetch(path, options).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const reply = await response.json().catch(() => null);
      throw new Error(reply?.error?.message ?? `The server answered ${response.status}.`);
    }
    if (key === sessionStorage.getItem("apiKey")) await askForKey(Boolean(key));
  }
}

const callJson = async (...given) => (await call(...given)).json();

// The values in a stream of JSON lines or of server-sent events.
async function* valuesIn(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines.map((one) => one.replace(/^data: /, ""))) {
      if (!line || line === "[DONE]") continue;
      const value = JSON.parse(line);
      if (value.error) throw new Error(value.error.message);
      yield value;
    }
  }
}

// Fills `area` with what `work` gives, or says why not. A newer call replaces an unfinished one.
async function fill(area, waiting, work) {
  area.running?.abort();
  const { signal } = (area.running = new AbortController());
  area.replaceChildren(notice(waiting, "busy"));
  try {
    const nodes = await work(signal);
    if (!signal.aborted) area.replaceChildren(...[nodes].flat().filter(Boolean));
  } catch (error) {
    if (!signal.aborted) area.replaceChildren(notice(error.message, "error"));
  }
}
