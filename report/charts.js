// Draws the figures of charts.py as SVG. Users' text only ever goes into text nodes.
"use strict";

const TIME_LABEL = "time (ms)";
const LOAD_COLOURS = [[254, 217, 118], [253, 141, 60], [227, 26, 28], [103, 0, 31]];
const MOST_KEYS = 12;

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const element = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text) element.textContent = text;
  return parent.appendChild(element);
}

const formats = {}; // kept, as making one is slow
const number = (value, digits = 5) =>
  (formats[digits] ??= new Intl.NumberFormat("en-US", { maximumSignificantDigits: digits })).format(value);
const shorten = (text, most) => (text.length > most ? text.slice(0, Math.max(most - 1, 1)) + "…" : text);
const colourOf = (series) => (series.colour === null ? "grey" : `c${series.colour % 8}`);

// Of the figures that stand one above another, so that their times line up.
const margin = (width) => (width > 600 ? 170 : 84);

function scale([low, high], [from, to], logarithmic = false) {
  const bend = logarithmic ? Math.log : (value) => value;
  const map = (value) => from + ((bend(value) - bend(low)) / (bend(high) - bend(low))) * (to - from);
  return Object.assign(map, { low, high, from, to, invert: (at) => low + ((at - from) / (to - from)) * (high - low) });
}

function roundTicks(low, high, count) {
  const rough = (high - low) / Math.max(count, 2), unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough), ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push([n * step, number(n * step + 0, 10)]);
  return ticks;
}

function showTip(event, text) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

function explain(svg, describe) {
  svg.onpointermove = (event) => {
    const box = svg.getBoundingClientRect();
    showTip(event, describe(event.clientX - box.left, event.clientY - box.top, event.target));
  };
  svg.onpointerleave = (event) => showTip(event, "");
}

function addLegend(figure, keys) {
  const legend = add(figure, "div", { class: "legend" });
  for (const [label, classes] of keys.slice(0, MOST_KEYS)) {
    const entry = add(legend, "span");
    add(entry, "i", { class: `key ${classes}` });
    entry.append(shorten(label, 40));
  }
  if (keys.length > MOST_KEYS) add(legend, "span", {}, `and ${keys.length - MOST_KEYS} more`);
}

function addXAxis(svg, x, top, bottom, label, ticks) {
  ticks ??= roundTicks(x.low, x.high, (x.to - x.from) / 80);
  const room = (x.to - x.from) / ticks.length / 6, slanted = ticks.some(([, text]) => text.length > room);
  for (const [value, text] of ticks) {
    add(svg, "line", { class: "grid", x1: x(value), x2: x(value), y1: top, y2: bottom });
    const place = `translate(${x(value)} ${bottom + 14}) rotate(${slanted ? -30 : 0})`;
    add(svg, "text", { transform: place, "text-anchor": slanted ? "end" : "middle" }, shorten(text, slanted ? 16 : 99));
  }
  const below = bottom + (slanted ? 72 : 29);
  add(svg, "text", { x: (x.from + x.to) / 2, y: below, "text-anchor": "middle" }, label);
  svg.setAttribute("height", below + 5);
}

// An inner <svg> cuts off what lies outside the span that is shown.
function clipped(svg, x, height) {
  const width = x.to - x.from;
  return add(svg, "svg", { x: x.from, width, height, viewBox: `${x.from} 0 ${width} ${height}` });
}

// The experiment's events. Returns what to say of those near a place.
function addMarks(svg, x, bottom, marks = []) {
  const shown = marks.filter(([time]) => x.low <= time && time <= x.high);
  for (const [time] of shown) {
    add(svg, "path", { class: "mark", d: `M${x(time)} 0V${bottom}`, stroke: "#b3261e", "stroke-dasharray": "2 3" });
  }
  return (left) =>
    shown.filter(([time]) => Math.abs(x(time) - left) < 4).map(([time, text]) => `${number(time, 7)} ms: ${text}`).join("\n");
}

function allowZoom(svg, x, zoom) {
  svg.style.cursor = "crosshair";
  svg.ondblclick = () => zoom(null);
  svg.onpointerdown = (down) => {
    const at = (event) => Math.min(Math.max(event.clientX - svg.getBoundingClientRect().left, x.from), x.to);
    const ends = (event) => [at(down), at(event)].sort((a, b) => a - b);
    const brush = add(svg, "rect", { class: "brush", height: "100%" }), done = new AbortController();
    const on = (name, handle) => addEventListener(name, handle, { signal: done.signal });
    const stop = () => (done.abort(), brush.remove());
    on("pointermove", (event) => {
      const [left, right] = ends(event);
      brush.setAttribute("x", left);
      brush.setAttribute("width", right - left);
    });
    on("pointercancel", stop);
    on("pointerup", (event) => {
      const [left, right] = ends(event), span = [x.invert(left), x.invert(right)];
      stop();
      if (right - left > 4 && span[1] - span[0] > 1e-4) zoom(span);
    });
  };
}

function linePath(series, x, y) {
  const holds = series.style === "step" || series.style === "limit";
  return series.x.map((at, i) => {
    const here = x(at).toFixed(1), joined = i > 0 && series.y[i - 1] !== null;
    const hold = holds && joined ? `H${here}` : "";
    return series.y[i] === null ? hold : `${hold}${joined ? "L" : "M"}${here} ${y(series.y[i]).toFixed(1)}`;
  }).join("");
}

// The points in the span, and the one that holds at its start.
function pointsIn(series, low, high) {
  const inside = (at, i) => at <= high && (at >= low || series.x[i + 1] > low) && series.y[i] !== null;
  return [...series.x.keys()].filter((i) => inside(series.x[i], i));
}

// Powers of ten, with 2 and 5 between them where they are few.
function logTicks(low, high) {
  const ticks = [], factors = high / low > 1000 ? [1] : high / low > 8 ? [1, 2, 5] : null;
  if (!factors) return null;
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) ticks.push(...factors.map((f) => f * 10 ** power));
  return ticks.filter((at) => low <= at && at <= high).map((at) => [at, number(at)]);
}

function spanOfPoints(plot) {
  const places = plot.series.flatMap((series) => series.x), high = Math.max(...places);
  return plot.log_x ? [Math.min(...places) / 1.2, high * 1.2] : [0, 1.02 * high || 1];
}

function spanOfTicks(plot) {
  if (!plot.ticks.length) return spanOfPoints(plot);
  const places = plot.ticks.map(([at]) => at), low = Math.min(...places), high = Math.max(...places);
  const gap = high > low ? (high - low) / Math.max(2 * places.length - 2, 4) : 0.5;
  return plot.log_x ? [low / 1.3, high * 1.3] : [low - gap, high + gap];
}

function spanOfValues(plot, shown) {
  let low = plot.from_zero ? 0 : Infinity, high = 0;
  plot.series.forEach((series, n) => shown[n].forEach((i) => {
    low = Math.min(low, series.low?.[i] ?? series.y[i]);
    high = Math.max(high, series.high?.[i] ?? series.y[i]);
  }));
  const gap = 0.08 * (high - low || high) || 1;
  return [plot.from_zero ? 0 : low - gap, high + gap];
}

function drawPlot(figure, width, plot, view) {
  const followed = (series) => plot.name === "iterations" && series.label === view.job;
  const crowded = plot.series.length > MOST_KEYS && plot.series.some(followed);
  const keyed = crowded ? plot.series.filter(followed) : plot.series;
  addLegend(figure, keyed.map((series) => [series.label, `${colourOf(series)} ${series.style}`]));
  const timed = plot.x_label === TIME_LABEL, stacked = figure.closest("#timed");
  const bottom = stacked ? 130 : 200;
  const x = scale(timed ? view.span : spanOfTicks(plot), [stacked ? margin(width) : 58, width - 14], plot.log_x);
  const shown = plot.series.map((series) => pointsIn(series, x.low, x.high));
  const y = scale(spanOfValues(plot, shown), [bottom, 8]);
  const svg = add(figure, "svg", { width, role: "img", "aria-label": plot.title });
  const named = plot.ticks.filter((_, i) => i % Math.ceil(plot.ticks.length / 20) === 0);
  addXAxis(svg, x, y.to, bottom, plot.x_label, timed ? null : named.length ? named : plot.log_x ? logTicks(x.low, x.high) : null);
  for (const [value, text] of roundTicks(y.low, y.high, bottom / 26)) {
    add(svg, "line", { class: "grid", x1: x.from, x2: x.to, y1: y(value), y2: y(value) });
    add(svg, "text", { x: x.from - 6, y: y(value) + 4, "text-anchor": "end" }, text);
  }
  add(svg, "text", { transform: `translate(${x.from - 47} ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, plot.y_label);
  const area = clipped(svg, { from: x.from - 3, to: x.to + 3 }, bottom + 3);
  plot.series.forEach((series, n) => {
    const faint = crowded && !followed(series);
    const pen = { class: `${faint ? "grey" : colourOf(series)} ${series.style}`, stroke: "currentColor", fill: "none" };
    const group = add(area, "g", { ...pen, opacity: faint ? 0.35 : 1, "stroke-width": 1.4, "stroke-linejoin": "round" });
    const dashes = { "stroke-dasharray": series.style === "limit" ? "5 4" : "none" };
    if (series.style === "step" && series.colour === null && series.y[0] === 0) {
      group.setAttribute("fill", "#e6e9ee"); // a total, behind its parts
    }
    if (series.style !== "dots") add(group, "path", { d: linePath(series, x, y), ...dashes });
    if (series.style === "dots" || (series.style === "marked" && shown[n].length < 100 && !faint)) {
      const d = shown[n].map((i) => `M${x(series.x[i])} ${y(series.y[i])}h0`).join("");
      add(group, "path", { d, "stroke-linecap": "round", "stroke-width": timed ? 4.5 : series.low ? 8 : 4 });
    }
    for (const i of shown[n].filter((i) => series.low?.[i] != null)) {
      add(group, "path", { d: `M${x(series.x[i]) - 4} ${y(series.low[i])}h8h-4V${y(series.high[i])}h-4h8` });
    }
    if (faint) area.prepend(group);
  });
  const eventsAt = addMarks(svg, x, bottom, timed ? view.marks : []);
  explain(svg, (left, top) => {
    let nearest = 40, text = "";
    plot.series.forEach((series, n) => shown[n].forEach((i) => {
      const distance = Math.hypot(x(series.x[i]) - left, y(series.y[i]) - top);
      if (distance >= nearest) return;
      nearest = distance;
      text = `${series.label}\n${plot.y_label}: ${number(series.y[i])}${timed ? `\nat ${number(series.x[i], 7)} ms` : ""}`;
      if (!timed && !named.length) text += `\n${plot.x_label}: ${number(series.x[i])}`;
    }));
    return eventsAt(left) || text;
  });
  if (timed) allowZoom(svg, x, view.zoom);
}

function drawTimeline(figure, width, timeline, view) {
  const { lanes } = timeline, kinds = new Set(lanes.flatMap((lane) => lane.bars.map((bar) => bar[0])));
  if (!kinds.has("decision")) addLegend(figure, [...kinds].sort().map((kind) => [kind, kind]));
  const height = lanes.length > 32 ? 12 : 18, tops = [];
  const ownWidth = 6.5 * Math.max(...lanes.map((lane) => lane.label.length)) + 10;
  const groupWidth = Math.max(margin(width) - ownWidth, 42);
  const opens = (n) => n === 0 || lanes[n].group !== lanes[n - 1].group;
  lanes.forEach((_, n) => tops.push(n ? tops[n - 1] + height + (opens(n) && height > 12 ? 8 : 0) : 4));
  const x = scale(view.span, [groupWidth + ownWidth, width - 14]), bottom = tops.at(-1) + height + 2;
  const svg = add(figure, "svg", { width, role: "img", "aria-label": timeline.title });
  addXAxis(svg, x, 0, bottom, `time (${timeline.unit})`);
  const area = clipped(svg, { from: x.from - 1, to: x.to }, bottom);
  lanes.forEach((lane, n) => {
    const y = tops[n] + height / 2 + 3, style = { y, class: lane.group === view.job ? "strong" : "" };
    if (opens(n)) add(svg, "text", style, shorten(lane.group, Math.floor(groupWidth / 7)));
    add(svg, "text", { x: x.from - 6, y, "text-anchor": "end" }, lane.label);
    const paths = new Map(), half = (height - 2) / 2;
    for (const [kind, start, end, share] of lane.bars.filter((bar) => bar[2] >= x.low && bar[1] <= x.high)) {
      const mark = kind === "decision", left = x(Math.max(start, x.low)), span = x(Math.min(end, x.high)) - left;
      const size = mark ? 1.5 : span > 4 && share === 1 ? span - 0.7 : Math.max(span, 0.4); // a gap parts two steps
      const top = mark ? 0 : kind === "transfer" || kind === "shared" ? half : half * (1 - share), key = `${kind} ${share < 1 && timeline.unit === "ms" ? 0.55 : 1}`;
      paths.set(key, `${paths.get(key) ?? ""}M${left} ${tops[n] + top}h${size}v${mark ? 2 * half : half * share}h${-size}z`);
    }
    for (const [key, d] of paths) {
      add(area, "path", { d, class: key.split(" ")[0], opacity: key.split(" ")[1], fill: "currentColor" });
    }
  });
  const eventsAt = addMarks(svg, x, bottom, view.marks);
  explain(svg, (left, top) => {
    if (eventsAt(left)) return eventsAt(left);
    const lane = lanes[tops.findLastIndex((at) => at <= top)];
    if (!lane || top > bottom || left < x.from) return "";
    const describe = ([kind, start, end, share, text]) =>
      share < 1 ? `${kind}: ${number(100 * share, 2)}% of the time`
        : `${text}: ${end > start ? `${number(end - start)} ${timeline.unit} from ` : ""}${number(start, 7)} ${timeline.unit}`;
    const bars = lane.bars.filter((bar) => x(bar[1]) - 2 <= left && left <= x(bar[2]) + 2).slice(0, 4);
    return [`${lane.group}, ${lane.label}`, ...bars.map(describe)].join("\n");
  });
  allowZoom(svg, x, view.zoom);
}

function loadColour(share) {
  const place = Math.min(share, 0.9999) * (LOAD_COLOURS.length - 1), [from, to] = LOAD_COLOURS.slice(Math.floor(place));
  return `rgb(${from.map((part, i) => Math.round(part + (to[i] - part) * (place % 1)))})`;
}

function drawMap(figure, width, map, view) {
  const legend = add(add(figure, "div", { class: "legend" }), "span", {}, "0%");
  add(legend, "i", { class: "key scale" }).style.background = `linear-gradient(90deg,${LOAD_COLOURS.map((c) => `rgb(${c})`)})`;
  legend.append(`${Math.round(100 * map.top_load)}%`);
  if (view.job !== undefined) add(legend.parentNode, "span", {}, `Thick: the paths of ${shorten(view.job, 30)}`);
  const height = 224, tiers = Math.max(...map.arms.flatMap((arm) => arm[3]), 1);
  const x = scale([0, 1], [4, width - 4]), y = scale([0, tiers], [height - 24, 18]);
  const svg = add(figure, "svg", { width, height, role: "img", "aria-label": map.title });
  const about = new Map(), thin = map.arms.length > 300 ? 0.6 : 1;
  const prominence = (arm) => (arm.port === view.link ? 2 : Number(view.ports.includes(arm.port)));
  const arms = map.arms.map(([port, load, xs, ys]) => ({ port, load, xs, ys }));
  for (const arm of arms.sort((a, b) => prominence(a) - prominence(b))) {
    const d = `M${x(arm.xs[0])} ${y(arm.ys[0])}L${x(arm.xs[1])} ${y(arm.ys[1])}`;
    if (arm.port === view.link) add(svg, "path", { d, stroke: "#0b5fa5", "stroke-width": 9, "stroke-linecap": "round" });
    const stroke = arm.load ? loadColour(arm.load / map.top_load) : "#dde1e7";
    add(svg, "path", { d, stroke, "stroke-width": prominence(arm) ? 4 : 1.5 * thin });
    const target = add(svg, "path", { d, class: "arm", stroke: "transparent", "stroke-width": 8 * thin, "data-port": arm.port });
    target.onclick = () => view.chooseLink(arm.port);
    about.set(target, `${arm.port}\n${number(100 * arm.load, 3)}% of its rate`);
  }
  for (const [name, across, tier] of map.nodes) {
    const room = width / map.nodes.filter((node) => node[2] === tier).length, fits = room > 6.2 * name.length + 4;
    const half = tier && fits ? 3.2 * name.length + 3 : Math.min(room / 3, 4), rise = tier && fits ? 8 : half;
    const box = { x: x(across) - half, y: y(tier) - rise, width: 2 * half, height: 2 * rise, rx: 3 };
    about.set(add(svg, "rect", { ...box, fill: tier ? "#fff" : "#5b6575", stroke: "#5b6575" }), name);
    if (fits) add(svg, "text", { x: x(across), y: y(tier) + (tier ? 4 : 18), "text-anchor": "middle" }, name);
  }
  explain(svg, (left, top, target) => about.get(target));
}

function drawPlacement(figure, width, placement) {
  addLegend(figure, ["store", "sampler", "worker", "server", "sending", "receiving"].map((kind) => [kind, kind]));
  const svg = add(figure, "svg", { width, role: "img", "aria-label": placement.title });
  const [left, chip] = [width > 600 ? 250 : 0, 26], split = left + 0.55 * (width - left);
  const across = Math.max(Math.floor((split - left - 10) / chip), 1), about = new Map(), bars = [];
  const longest = Math.max(...placement.hosts.flatMap((host) => host.slice(3)));
  const x = scale([0, 1.05 * longest || 1], [split, width - 14]);
  let top = 4;
  for (const [name, has, tasks, ...times] of placement.hosts) {
    add(svg, "text", { y: top + 15, class: "strong" }, name);
    add(svg, "text", { x: 34, y: top + 15 }, shorten(has, 34));
    if (!left) top += 22;
    tasks.forEach(([role, label], n) => {
      const at = { x: left + chip * (n % across), y: top + 24 * Math.floor(n / across) };
      const box = add(svg, "rect", { ...at, width: chip - 3, height: 21, rx: 4, class: role, fill: "currentColor" });
      const middle = { x: at.x + (chip - 3) / 2, y: at.y + 15, class: "strong", "text-anchor": "middle" };
      for (const part of [box, add(svg, "text", middle, label)]) about.set(part, `${role} ${label} on ${name}`);
    });
    ["sending", "receiving"].forEach((kind, n) => bars.push([name, kind, top + 11 * n, times[n]]));
    top += 24 * Math.max(Math.ceil(tasks.length / across), 1) + 6;
  }
  addXAxis(svg, x, 0, top, "link time an iteration (ms)");
  for (const [name, kind, y, time] of bars) {
    const bar = add(svg, "rect", { x: split, y, width: x(time) - split, height: 10, class: kind, fill: "currentColor" });
    about.set(bar, `${name}, ${kind}: ${number(time, 3)} ms`);
  }
  explain(svg, (left, top, target) => about.get(target));
}

function drawAll(parent, charts, view) {
  const drawn = charts.filter((chart) => (chart.series ?? chart.lanes ?? chart.arms ?? chart.hosts).length);
  parent.replaceChildren();
  parent.hidden = !drawn.length;
  // All are placed before any is drawn, since each one's width depends on how many there are.
  const figures = drawn.map((chart) => add(parent, "figure", { "data-name": chart.name }));
  const widths = figures.map((figure) => figure.clientWidth);
  drawn.forEach((chart, n) => {
    add(figures[n], "h2", {}, chart.title);
    const draw = { plot: drawPlot, timeline: drawTimeline, map: drawMap, placement: drawPlacement }[chart.kind];
    draw(figures[n], widths[n], chart, view);
    add(figures[n], "p", { class: "note" }, chart.note);
  });
}
