// The viewer's list: filtering, searching, and the order of the traces.
"use strict";

if (document.getElementById("data")) {
  const [data, search, source, filter, confidence, found, list, more, shown] =
    ["data", "search", "source", "filter", "confidence", "found", "list", "more", "trace"].map((id) => document.getElementById(id));
  const PAGE = 100;

  /** @type {Trace[]} */
  const traces = data.textContent.split("\n").filter(Boolean).map((line) => JSON.parse(line));
  const hasModels = new Set(traces.map((trace) => trace.model)).size > 1;
  const place = (trace) => (hasModels ? `${trace.model} on ${trace.dataset}` : trace.dataset);
  const isRead = (trace) => trace.skipped == null;
  /** @type {Record<string, (trace: Trace) => boolean>} */
  const filters = {
    all: () => true,
    wrong: (trace) => isRead(trace) && trace.correct === false,
    right: (trace) => isRead(trace) && trace.correct === true,
    unlabelled: (trace) => isRead(trace) && trace.correct == null,
    truncated: (trace) => isRead(trace) && trace.truncated,
    skipped: (trace) => !isRead(trace),
    "with a labelled error": (trace) => Boolean(trace.marks?.["labelled error"]),
  };
  const fill = (select, names) => select.append(...names.map((name) => make("option", { value: name }, name)));
  const methods = [...new Set(traces.flatMap((trace) => Object.keys(trace.scores)))].sort();
  fill(source, ["all", ...[...new Set(traces.map(place))].sort()]);
  fill(filter, Object.keys(filters).filter((name) => traces.some(filters[name])));
  fill(confidence, methods);
  confidence.value = ["kinetics", "logprob", ...methods].find((name) => methods.includes(name));

  /** @param {Trace} trace */
  const textOf = (trace) => {
    const response = trace.response ?? trace.passages.flatMap((passage) => passage.tokens).join("");
    return (trace.searched ??= [trace.id, trace.trace_id, trace.question, response, trace.gold].join("\n").toLowerCase());
  };
  const rank = (trace) => trace.scores[confidence.value]?.[1];
  let matches = [];
  let open = null;

  /** @param {number} index */
  const select = (index) => {
    [...list.children].forEach(({ firstChild: button }, at) => {
      button.setAttribute("aria-current", String(at === index));
      button.tabIndex = at === index ? 0 : -1;
    });
    if (open !== matches[index]) showTrace((open = matches[index]));
  };

  const extend = () => {
    for (const trace of matches.slice(list.children.length, list.children.length + PAGE)) {
      const share = rank(trace) == null ? "" : ` · above ${Math.round(100 * rank(trace))}%`;
      const first = make("span", {}, verdict(trace), make("small", {}, `${share} · ${trace.id} · ${place(trace)}`));
      const button = make("button", { type: "button", tabindex: -1 }, first, make("span", {}, trace.question.slice(0, 120)));
      button.addEventListener("click", () => select(matches.indexOf(trace)));
      list.append(make("li", {}, button));
    }
    more.hidden = list.children.length === matches.length;
  };

  const update = () => {
    const wanted = search.value.trim().toLowerCase();
    matches = traces
      .filter((trace) => (source.selectedIndex === 0 || place(trace) === source.value) && filters[filter.value](trace))
      .filter((trace) => wanted === "" || textOf(trace).includes(wanted))
      .sort((a, b) => filters.wrong(b) - filters.wrong(a) || (rank(b) ?? -1) - (rank(a) ?? -1) || a.trace_id - b.trace_id);
    found.textContent = `${matches.length} of ${traces.length} traces: the wrong ones first, from the most confident.`;
    list.replaceChildren();
    extend();
    if (matches.length > 0) return select(0);
    open = null;
    shown.replaceChildren(make("p", { class: "note" }, "No trace matches."));
  };

  list.addEventListener("keydown", (event) => {
    const now = matches.indexOf(open);
    const next = { ArrowDown: now + 1, ArrowUp: now - 1, Home: 0, End: list.children.length - 1 }[event.key];
    if (!matches[next]) return;
    event.preventDefault();
    if (next === list.children.length) extend();
    select(next);
    list.children[next].firstChild.focus();
  });
  more.addEventListener("click", extend);
  for (const control of [search, source, filter, confidence]) control.addEventListener("input", update);
  update();
}
