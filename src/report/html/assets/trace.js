// Draws one trace. Users' text reaches the page only as text nodes and attribute values.
"use strict";

/**
 * @typedef {(number | null)[]} Values
 * @typedef {{step: number | null, tokens: string[], entropy: Values}} Passage
 * @typedef {object} Trace A row of `traces`, with what viewer.rs adds.
 * @property {Passage[]} passages
 * @property {Record<string, [number, number]>} scores
 * @property {Record<string, Values>} [step_scores]
 * @property {Record<string, Values>} [curves]
 * @property {Record<string, Values>} [marks]
 * @property {Record<string, Record<string, Values>>} maps
 */

/**
 * Spells out the characters that would be invisible or reorder the text, as the terminal's tables do.
 * @param {unknown} text
 */
const visible = (text) =>
  String(text)
    .replaceAll("\r\n", "\n")
    .replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);

/**
 * A new element. A tag that starts with "svg:" is of that namespace.
 * @param {string} tag
 * @param {Record<string, unknown>} attributes
 * @param {...unknown} children Nodes, text, lists of those, or nothing.
 */
function make(tag, attributes, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  for (const child of children.flat(2)) {
    if (child != null && child !== false) node.append(child instanceof Node ? child : visible(child));
  }
  return node;
}

/** @param {Trace} trace */
function verdict(trace) {
  const word = trace.skipped != null ? "skipped" : trace.correct == null ? "unlabelled" : trace.correct ? "right" : "wrong";
  return make("b", { class: word }, { right: "✓ ", wrong: "✗ " }[word], word, trace.truncated && ", truncated", trace.at_budget && ", at the think budget");
}

const showTrace = (() => {
  const [ENTROPY, PLAIN] = ["token entropy", "nothing"];
  /** What the reader chose last, which holds for each trace that has it. */
  const chosen = { colour: "info_gain", bars: "info_gain", curve: null };

  /** @param {Values} values */
  const range = (values) =>
    values.reduce(([low, high], v) => (v == null ? [low, high] : [Math.min(low, v), Math.max(high, v)]), [Infinity, -Infinity]);

  /**
   * Blue above zero and orange below if any value is negative, else blue from the lowest to the highest.
   * @param {Values} values
   */
  function scale(values) {
    let [low, high] = range(values);
    const isSigned = low < 0;
    if (isSigned) [low, high] = [-Math.max(-low, high), Math.max(-low, high)];
    const colour = (value) => {
      if (value == null) return "transparent";
      const share = isSigned ? value / high : (value - low) / (high - low || 1);
      return `rgb(var(${share < 0 ? "--low" : "--high"}) / ${(0.5 * Math.abs(share)).toFixed(3)})`;
    };
    const stops = [low, (low + high) / 2, high].map(colour).join(", ");
    const ramp = make("span", { class: "ramp", style: `background: linear-gradient(to right, ${stops})` });
    return { colour, legend: make("span", { id: "legend" }, low < high ? [low, ramp, high] : `all ${low}`) };
  }

  /**
   * A column beside the text: its heading, and its cell for each step.
   * @param {string} name
   * @param {Values} values By step for bars, and by the number of steps read for a curve.
   * @param {boolean} isCurve
   */
  function track(name, values, isCurve) {
    const isShare = isCurve && range(values)[0] >= 0;
    const [low, high] = range([...values, ...(isShare ? [0, 1] : isCurve ? [] : [0])]);
    const at = (value) => (100 * (value - low)) / (high - low || 1);
    const line = (from, to, kind) => make("svg:line", { x1: `${at(from)}%`, x2: `${at(to)}%`, y1: 0, y2: "100%", class: kind });
    const bar = (value) => {
      const [x, width] = [at(Math.min(value, 0)), Math.abs(at(value) - at(0))];
      return make("svg:rect", { x: `${x}%`, width: `${width}%`, y: "25%", height: "50%", class: value < 0 ? "below" : null });
    };
    const cell = (step) => {
      const own = isCurve ? [values[step], values[step + 1]] : [values[step]];
      if (step == null || own.some((value) => value == null)) return make("div", { class: "track" });
      const label = visible(`${name}: ${own.join(" to ")}`);
      const shapes = isCurve ? line(...own) : [line(0, 0, "axis"), bar(own[0])];
      return make("div", { class: "track", title: label }, make("svg:svg", { role: "img", "aria-label": label }, shapes));
    };
    const ends = make("div", { class: "ends" }, make("span", {}, low), make("span", {}, high));
    return { heading: make("div", { class: "track" }, name, ends), cell };
  }

  /**
   * A row for each step and a column for each layer.
   * @param {string} name
   * @param {Record<string, Values>} byLayer
   * @param {number} steps
   */
  function heatMap(name, byLayer, steps) {
    const layers = Object.keys(byLayer);
    const high = name.startsWith("lens") ? 1 : range(Object.values(byLayer).flat())[1];
    if (!Number.isFinite(high)) return null;
    const [left, top, wide, tall] = [46, 36, layers.length > 40 ? 9 : 17, steps > 60 ? 6 : 15];
    const [width, height] = [Math.max(left + wide * layers.length + 8, 240), top + tall * steps + 34];
    const text = (x, y, words, anchor = "middle") => make("svg:text", { x, y, fill: "#222222", "text-anchor": anchor }, words);
    const cell = (x, y, width, height, value, title) => {
      const paint = { fill: "#0072B2", "fill-opacity": (0.04 + (0.96 * value) / (high || 1)).toFixed(3) };
      return make("svg:rect", { x, y, width, height, ...paint }, title && make("svg:title", {}, title));
    };
    const cells = layers.flatMap((layer, column) =>
      byLayer[layer].map((value, step) => {
        const title = `step ${step}, layer ${layer}: ${value}`;
        return value != null && cell(left + wide * column, top + tall * step, wide - 1, tall - 1, value, title);
      }),
    );
    const everyStep = Array.from({ length: steps }, (_, step) => step);
    const svg = make(
      "svg:svg",
      { width, height, "font-family": "sans-serif", "font-size": 11, role: "img", "aria-label": visible(`${name} by step and layer`) },
      text(left, 12, "layer", "start"),
      text(0, 30, "step", "start"),
      layers.map((layer, column) => column % Math.ceil(30 / wide) === 0 && text(left + wide * (column + 0.5), 30, layer)),
      everyStep.map((step) => step % (tall > 10 ? 1 : 10) === 0 && text(left - 6, top + tall * step + tall / 2 + 3, step, "end")),
      cells,
      text(left - 6, height - 10, 0, "end"),
      Array.from({ length: 11 }, (_, at) => cell(left + 10 * at, height - 20, 10, 12, (high * at) / 10)),
      text(left + 116, height - 10, high, "start"),
    );
    const save = make("button", { type: "button", class: "save" }, "Save as SVG");
    return make("figure", { class: "map" }, save, make("h4", {}, name), make("div", { class: "scroll", tabindex: 0 }, svg));
  }

  /** @param {Record<string, unknown>} facts */
  const listOf = (facts) =>
    make("dl", {}, Object.entries(facts).map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", { class: "text" }, value ?? "none"))));

  /**
   * @param {Trace} trace
   * @param {string} [focus] The id of the menu that keeps the keyboard.
   */
  return function show(trace, focus) {
    const [scores, curves, marks] = [trace.step_scores, trace.curves, trace.marks].map((named) => new Map(Object.entries(named ?? {})));
    const entropies = trace.passages.flatMap((passage) => passage.entropy.map((value) => value && value / 100));
    const byToken = entropies.some((value) => value != null) ? [ENTROPY] : [];
    const options = {
      colour: [...byToken, ...scores.keys(), PLAIN],
      bars: [...scores.keys(), PLAIN],
      curve: [...curves.keys(), PLAIN],
    };
    const fallback = { colour: options.colour[0], bars: options.bars.find((name) => !name.startsWith("step_")), curve: options.curve[0] };
    const now = (key) => (options[key].includes(chosen[key]) ? chosen[key] : fallback[key]);
    const menu = (key, label) => {
      const items = options[key].map((name) => make("option", { value: name, selected: name === now(key) ? "" : null }, name));
      const select = make("select", { id: key }, items);
      select.addEventListener("change", () => {
        chosen[key] = select.value;
        show(trace, key);
      });
      return items.length > 1 && make("label", {}, label, " ", select);
    };

    const coloured = scores.get(now("colour"));
    const colours = coloured ? scale(coloured) : now("colour") === ENTROPY ? scale([0, ...entropies]) : null;
    const tracks = [
      scores.has(now("bars")) && track(now("bars"), scores.get(now("bars")), false),
      curves.has(now("curve")) && track(now("curve"), curves.get(now("curve")), true),
    ].filter(Boolean);
    const token = (text, hundredths) => {
      if (hundredths == null) return text;
      return make("span", { title: `entropy ${hundredths / 100}`, style: `background: ${colours.colour(hundredths / 100)}` }, text);
    };
    const row = ({ step, tokens, entropy }) => {
      const value = step == null ? null : coloured?.[step];
      const own = [...marks].filter(([, steps]) => step != null && steps[step]).map(([name]) => name);
      const words = now("colour") === ENTROPY ? tokens.map((text, at) => token(text, entropy[at])) : tokens.join("");
      const body = make(
        "div",
        { class: "body", style: value == null ? null : `background: ${colours.colour(value)}` },
        value != null && make("span", { class: "value" }, value),
        own.length > 0 && make("div", {}, own.map((name) => make("span", { class: name === "labelled error" ? "mark wrong" : "mark" }, name))),
        make("div", { class: "text", dir: "auto" }, words),
      );
      const cells = make("div", { class: "tracks" }, tracks.map((track) => track.cell(step)));
      return make("div", { class: "step" }, make("small", {}, step), body, cells);
    };
    const headings = make("div", { class: "tracks" }, tracks.map((track) => track.heading));
    const head = make("div", { class: "step head" }, make("span", {}), make("span", {}), headings);
    const steps = 1 + range([-1, ...trace.passages.map((passage) => passage.step)])[1];
    const ranked = Object.entries(trace.scores).map(([name, [value, rank]]) => [name, `${value} (more confident than ${Math.round(100 * rank)}%)`]);
    const whole = make(
      "div",
      {},
      make("h3", {}, `${trace.dataset}, ${trace.id} `, verdict(trace)),
      make("div", { class: "question text", dir: "auto" }, trace.question),
      listOf({ answer: trace.answer, gold: trace.gold, model: trace.model, trace_id: trace.trace_id, ...(trace.skipped && { skipped: trace.skipped }) }),
      ranked.length > 0 && make("details", {}, make("summary", {}, "Scores, with their place in the data set"), listOf(Object.fromEntries(ranked))),
      make("div", { class: "controls" }, menu("colour", "Colour by"), colours?.legend, menu("bars", "Bars"), menu("curve", "Curve")),
      make("div", { id: "steps", style: `--tracks: ${8 * tracks.length}rem` }, tracks.length > 0 && head, trace.passages.map(row)),
      trace.response != null && [make("h4", {}, "The response as given"), make("div", { class: "text", dir: "auto" }, trace.response)],
      Object.entries(trace.maps).map(([name, byLayer]) => heatMap(name, byLayer, steps)),
    );
    document.getElementById("trace").replaceChildren(...whole.childNodes);
    if (focus) document.getElementById(focus).focus();
  };
})();
