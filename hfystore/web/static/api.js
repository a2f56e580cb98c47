"use strict";
// The OpenAPI schema as a page.

function typeOf(schema = {}) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").pop();
    return [el("a", { href: `#${name}` }, name)];
  }
  const choices = schema.anyOf ?? schema.oneOf;
  if (choices) return choices.flatMap((choice, n) => [n ? " | " : "", ...typeOf(choice)]);
  if (schema.items) return ["list of (", ...typeOf(schema.items), ")"];
  const values = "const" in schema ? [schema.const] : schema.enum;
  return [values ? values.map((value) => JSON.stringify(value)).join(" | ") : (schema.type ?? "any")];
}

function fieldRow(name, schema, required, description = schema.description) {
  const usual = required ? "required" : "default" in schema ? `default ${JSON.stringify(schema.default)}` : "";
  return el("tr", {}, el("th", { scope: "row" }, name), el("td", {}, typeOf(schema)),
    el("td", { className: "muted" }, [usual, description].filter(Boolean).join(". ")));
}

function card(title, description, rows, id = "") {
  return el("div", { className: "card", id }, el("h3", {}, title), description && el("p", {}, description),
    el("div", { className: "scroll" }, el("table", { className: "fields" }, rows)));
}

function operationCard(path, method, { description, parameters = [], requestBody, responses }) {
  const bodies = (label, part) =>
    Object.entries(part?.content ?? {}).map(([kind, { schema }]) => fieldRow(label, schema ?? {}, false, kind));
  return card(`${method.toUpperCase()} ${path}`, description, [
    ...parameters.map((one) => fieldRow(one.name, one.schema, one.required, one.description)),
    ...bodies("Body", requestBody),
    ...bodies("Reply", responses[200]),
  ]);
}

fetch("openapi.json").then((response) => response.json()).then(({ paths, components }) => {
  $("main").append(
    el("p", {}, "If the server has an API key, send it as Authorization: Bearer KEY. Every error is an ",
      typeOf({ $ref: "ErrorReply" }), "."),
    el("h2", {}, "Routes"),
    ...Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map((one) => operationCard(path, ...one))),
    el("h2", {}, "Schemas"),
    ...Object.entries(components.schemas).map(([name, { properties = {}, required = [] }]) =>
      card(name, "", Object.entries(properties).map(([field, schema]) => fieldRow(field, schema, required.includes(field))), name)),
  );
}).catch(() => $("main").append(notice("The schema cannot be loaded.", "error")));
