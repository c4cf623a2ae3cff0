// What a chart says at a place. Each reader takes its values from the datasets that Vega draws.
//
// `tracks` are what the arrow keys walk along: lists of stops, each with an x, a y and a text.
// `at(pointer)` gives the stop under the pointer, if there is one.
"use strict";

const formats = {}; // kept, as making one is slow
function number(value, digits = 6) {
  formats[digits] ??= new Intl.NumberFormat("en-US", { maximumSignificantDigits: digits });
  return formats[digits].format(value);
}

function nearest(items, distance) {
  let best, least = Infinity;
  for (const item of items) {
    const own = distance(item);
    if (own < least) [best, least] = [item, own];
  }
  return best;
}

function plotReader(chart) {
  const { series } = chart.spec.datasets;
  const isCurve = (row) => row.style !== "marked" && row.style !== "dots";
  const place = (x) => `${chart.x_label}: ${nearest(chart.ticks, ([at]) => Math.abs(at - x))?.[1] ?? number(x, 9)}`;

  function stop(row, i) {
    const text = () => {
      const bound = row.bounds[i] ? "at least " : "";
      const range = (row.low[i] ?? null) === null ? "" : ` (${number(row.low[i])} to ${number(row.high[i])})`;
      const value = `${chart.y_label}: ${bound}${number(row.y[i])}${range}`;
      return [row.names[i] ?? row.label, place(row.x[i]), value].join("\n");
    };
    return { x: row.x[i], y: row.y[i], text };
  }

  // A step holds its value until its next point. A line is known only at its samples.
  function valueAt(row, x) {
    const i = row.x.findLastIndex((at) => at <= x), about = row.thinned ? "about " : "";
    if (i < 0 || row.y[i] === null) return null;
    if (row.style !== "line" || row.y[i] === row.y[i + 1]) return about + number(row.y[i]);
    if (i + 1 === row.x.length) return null;
    const sample = nearest([i, i + 1], (n) => Math.abs(row.x[n] - x));
    return `${number(row.y[sample])} (sampled at ${number(row.x[sample], 9)})`;
  }

  function curvesAt(x, followed) {
    const rows = series.length > 24 && series.some((row) => row.label === followed)
      ? series.filter((row) => row.label === followed)
      : series.slice(0, 24);
    const values = rows.map((row) => [row.label, valueAt(row, x)]).filter(([, value]) => value !== null);
    const lines = values.map(([label, value]) => `${label}: ${value}`);
    return { x, text: () => [place(x), chart.y_label, ...lines].join("\n") };
  }

  const tracks = series.map((row) => row.x.map((_, i) => stop(row, i)).filter(({ y }) => y !== null));
  function at(pointer) {
    if (series.every(isCurve)) return curvesAt(pointer.x, pointer.followed);
    const found = nearest(tracks.flat(), pointer.pixelsTo);
    return found && pointer.pixelsTo(found) < 40 ? found : null;
  }
  return { tracks, at };
}

function timelineReader(chart) {
  const { lanes } = chart.spec.datasets, { unit } = chart;

  function describe([kind, start, end, share, text]) {
    if (share < 1) return `${kind}: ${number(100 * share, 3)}% of the time from ${number(start)} to ${number(end)} ${unit}`;
    if (!chart.zoom_group) return text;
    const length = end > start ? `${number(end - start)} ${unit} from ` : "";
    return `${text}: ${length}${number(start, 9)} ${unit}`;
  }

  const middle = ([, start, end]) => (start + end) / 2;
  const stop = (lane, bar) => ({ x: middle(bar), y: lane.y, text: () => `${lane.name}\n${describe(bar)}` });
  const tracks = lanes.map((lane) => lane.bars.map((bar) => stop(lane, bar)).sort((a, b) => a.x - b.x));
  function at({ x, y, pixelsTo }) {
    const lane = nearest(lanes, (own) => Math.abs(own.y - y));
    let found = lane.bars.filter(([, start, end]) => start <= x && x <= end);
    if (!found.length) found = lane.bars.filter(([, start]) => pixelsTo({ x: start, y }) < 3); // too thin to hit
    return { x, y: lane.y, text: () => [lane.name, ...found.slice(0, 4).map(describe)].join("\n") };
  }
  return { tracks, at };
}

function mapReader(chart) {
  const stop = ({ port, load, x: [x1, x2], y: [y1, y2] }) =>
    ({ port, x: (x1 + x2) / 2, y: (y1 + y2) / 2, text: () => `${port}\n${number(100 * load, 3)}% of its rate` });
  function at({ datum }) {
    if (datum?.port) return stop(datum);
    return datum?.name ? { x: datum.x, y: datum.y, text: () => datum.name } : null;
  }
  return { tracks: [chart.spec.datasets.arms.map(stop).reverse()], at }; // the busiest first
}

const READERS = { Plot: plotReader, Timeline: timelineReader, Map: mapReader };
