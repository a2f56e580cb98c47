"use strict";
// Everything is built from nodes, never from markup, so a document's text stays text.

const $ = (selector) => document.querySelector(selector);

function el(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "role" || name.startsWith("aria-")) node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const nameOf = (item) => item.title || item.id.split(/[\\/]/).pop();

function placeOf(hit) {
  const heading = hit.heading !== hit.title && hit.heading;
  return [nameOf(hit), heading, hit.page && `page ${hit.page}`].filter(Boolean).join(" › ");
}

const notice = (text, kind = "") =>
  el("p", { className: `notice ${kind}`, role: kind === "error" ? "alert" : "status" }, text);

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
