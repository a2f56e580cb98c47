"use strict";
// Draws an Explanation. The weights come ready for each alpha and beta, so no maths is done here.

function whyView(data) {
  if (!data.hits.length) return notice("No passage was found, so there is nothing to explain.");
  const at = { alpha: data.alphas.indexOf(data.alpha), beta: data.betas.indexOf(data.beta), hit: 0 };
  const rows = el("tbody");
  const heat = el("div");
  const summary = el("p", { className: "muted", role: "status" });

  function slider(name, values, hint) {
    const shown = el("span", {}, String(values[at[name]]));
    const input = el("input", { type: "range", min: 0, max: values.length - 1, "aria-label": name });
    input.value = at[name];
    input.setAttribute("aria-valuetext", shown.textContent);
    input.oninput = () => {
      at[name] = Number(input.value);
      shown.textContent = values[at[name]];
      input.setAttribute("aria-valuetext", shown.textContent);
      drawWeights();
    };
    return el("label", { className: "slider" }, el("b", {}, name), shown, input, el("small", {}, hint));
  }

  function weightCell(weight) {
    const text = weight === 0 ? "0" : weight < 0.005 ? "<0.01" : weight.toFixed(2);
    const cell = el("td", { className: weight === 0 ? "weight zero" : "weight" }, text);
    cell.style.setProperty("--share", `${100 * weight}%`);
    return cell;
  }

  const choosers = data.hits.map((hit, n) =>
    el("button", { className: "link", type: "button", onclick: () => drawHeat(n) }, placeOf(hit)),
  );

  function drawWeights() {
    const steps = data.weights[at.alpha][at.beta];
    rows.replaceChildren(
      ...data.hits.map((hit, n) =>
        el("tr", {}, el("th", { scope: "row" }, choosers[n]), el("td", {}, hit.score.toFixed(2)),
          steps.map((weights) => weightCell(weights[n]))),
      ),
    );
    const dropped = steps.at(-1).filter((weight) => weight === 0).length;
    summary.textContent = `${dropped} of ${counted(data.hits.length, "passage")} end at exactly zero.`;
  }

  function drawHeat(n) {
    choosers.forEach((button, other) => button.setAttribute("aria-pressed", other === n));
    const tokens = data.tokens[n];
    const head = el("tr", {}, el("td"), tokens.map((token) => el("th", { scope: "col" }, el("span", {}, token))));
    const body = data.cosines[n].map((cosines, i) => {
      const best = Math.max(...cosines);
      const cells = cosines.map((cosine, t) => {
        const title = `${data.query_tokens[i].trim()} · ${tokens[t].trim()}: ${cosine.toFixed(2)}`;
        const cell = el("td", { title, className: cosine === best ? "best" : "" });
        cell.style.setProperty("--heat", `${Math.round(100 * Math.max(cosine, 0) ** 1.5)}%`);
        return cell;
      });
      const weight = el("small", {}, `${Math.round(100 * data.query_weights[i])}%`);
      return el("tr", {}, el("th", { scope: "row" }, data.query_tokens[i], weight), cells);
    });
    heat.replaceChildren(
      el("h2", {}, `Token matches in ${placeOf(data.hits[n])}`),
      el("p", { className: "muted" }, "A row is a token of the question, with its weight. Its best match is outlined."),
      el("div", { className: "scroll", tabIndex: 0, role: "region", "aria-label": "Token heat map" },
        el("table", { className: "heat" }, el("thead", {}, head), el("tbody", {}, body))),
    );
  }

  drawWeights();
  drawHeat(0);
  const steps = data.weights[0][0].map((_, n) => (n ? `After step ${n}` : "At the start"));
  return el("section", { className: "why" },
    !data.has_evidence && notice("These matches are too weak: ask would decline this question."),
    el("h2", {}, "Memory weights"),
    el("div", { className: "sliders" },
      slider("alpha", data.alphas, "1 is softmax; more is sparser"),
      slider("beta", data.betas, "more is sharper")),
    el("div", { className: "scroll" },
      el("table", { className: "weights" },
        el("thead", {}, el("tr", {}, ["Passage", "Score", ...steps].map((name) => el("th", { scope: "col" }, name)))),
        rows)),
    summary, heat);
}
