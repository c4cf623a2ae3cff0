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
  const place = (x) => `${chart.xLabel}: ${nearest(chart.ticks, ([at]) => Math.abs(at - x))?.[1] ?? number(x, 9)}`;

  function stop(row, i) {
    const text = () => {
      const bound = row.bounds[i] ? "at least " : "";
      const range = (row.lows[i] ?? null) === null ? "" : ` (${number(row.lows[i])} to ${number(row.highs[i])})`;
      const value = `${chart.yLabel}: ${bound}${number(row.ys[i])}${range}`;
      return [row.names[i] ?? row.label, place(row.xs[i]), value].join("\n");
    };
    return { x: row.xs[i], y: row.ys[i], text };
  }

  // A step holds its value until its next point. A line is known only at its samples.
  function valueAt(row, x) {
    const i = row.xs.findLastIndex((at) => at <= x), about = row.thinned ? "about " : "";
    if (i < 0 || row.ys[i] === null) return null;
    if (row.style !== "line" || row.ys[i] === row.ys[i + 1]) return about + number(row.ys[i]);
    if (i + 1 === row.xs.length) return null;
    const sample = nearest([i, i + 1], (n) => Math.abs(row.xs[n] - x));
    return `${number(row.ys[sample])} (sampled at ${number(row.xs[sample], 9)})`;
  }

  function curvesAt(x, followed) {
    const rows = series.length > 24 && series.some((row) => row.label === followed)
      ? series.filter((row) => row.label === followed)
      : series.slice(0, 24);
    const values = rows.map((row) => [row.label, valueAt(row, x)]).filter(([, value]) => value !== null);
    const lines = values.map(([label, value]) => `${label}: ${value}`);
    return { x, text: () => [place(x), chart.yLabel, ...lines].join("\n") };
  }

  const tracks = series.map((row) => row.xs.map((_, i) => stop(row, i)).filter(({ y }) => y !== null));
  function at(pointer) {
    if (series.every(isCurve)) return curvesAt(pointer.x, pointer.followed);
    const found = nearest(tracks.flat(), pointer.pixelsTo);
    return found && pointer.pixelsTo(found) < 40 ? found : null;
  }
  return { tracks, at };
}

function timelineReader(chart) {
  const { lanes, bars } = chart.spec.datasets, { unit } = chart;
  const name = (lane) => `${lane.group}, ${lane.label}`;

  function describe({ kind, start, end, share, text }) {
    if (share < 1) return `${kind}: ${number(100 * share, 3)}% of the time from ${number(start)} to ${number(end)} ${unit}`;
    if (!chart.group) return text;
    const length = end > start ? `${number(end - start)} ${unit} from ` : "";
    return `${text}: ${length}${number(start, 9)} ${unit}`;
  }

  function stops(lane) {
    const own = bars.filter((row) => row.middle === lane.y).flatMap((row) =>
      row.starts.map((start, i) => ({ kind: row.kind, start, end: row.ends[i], share: row.shares[i], text: row.texts[i] })));
    own.sort((a, b) => a.start - b.start);
    return own.map((bar) => ({ bar, x: (bar.start + bar.end) / 2, y: lane.y, text: () => `${name(lane)}\n${describe(bar)}` }));
  }

  const tracks = lanes.map(stops);
  function at({ x, y, pixelsTo }) {
    const index = nearest(lanes.keys(), (n) => Math.abs(lanes[n].y - y));
    const inLane = tracks[index].map(({ bar }) => bar);
    let found = inLane.filter((bar) => bar.start <= x && x <= bar.end);
    if (!found.length) found = inLane.filter((bar) => pixelsTo({ x: bar.start, y }) < 3); // too thin to hit
    return { x, y: lanes[index].y, text: () => [name(lanes[index]), ...found.slice(0, 4).map(describe)].join("\n") };
  }
  return { tracks, at };
}

function mapReader(chart) {
  const stop = ({ port, load, x, x2, y, y2 }) =>
    ({ port, x: (x + x2) / 2, y: (y + y2) / 2, text: () => `${port}\n${number(100 * load, 3)}% of its rate` });
  function at({ datum }) {
    if (datum?.port) return stop(datum);
    return datum?.name ? { x: datum.x, y: datum.y, text: () => datum.name } : null;
  }
  return { tracks: [chart.spec.datasets.arms.map(stop).reverse()], at }; // the busiest first
}

const READERS = { Plot: plotReader, Timeline: timelineReader, Map: mapReader };
