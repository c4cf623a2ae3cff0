// One chart on the page. Vega draws it, and this lets the pointer and the keyboard read and zoom it.
// Users' text only ever goes into text nodes.

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

async function loadLibrary() {
  const bytes = Uint8Array.from(atob(byId("library").textContent), (character) => character.charCodeAt(0));
  const script = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  add(document.body, "script", {}, script).remove();
}

class Figure {
  // `page` has the data, the signals that all charts share, and what a zoom or a choice does.
  constructor(parent, chart, page) {
    Object.assign(this, { chart, page, track: 0 });
    const isOfRun = chart.zoom_group === "run";
    this.whole = isOfRun ? [0, page.data.end || 1] : chart.spec.params.find(({ name }) => name === "span")?.value;
    this.events = isOfRun ? page.data.events : [];
    this.element = add(parent, "figure", { "data-name": chart.name });
    add(this.element, "h2", {}, chart.title);
    const about = { role: "application", tabindex: 0, "aria-label": chart.title, "aria-describedby": "keys" };
    this.frame = add(this.element, "div", { class: "chart", style: `min-height: ${chart.spec.height + (chart.kind === "Plot" ? 64 : 36)}px`, ...about });
    this.drawing = add(this.frame, "div", { "aria-hidden": true });
    this.cursor = add(this.frame, "div", { hidden: "" });
    add(this.element, "p", { class: "note" }, chart.note);
    this.frame.onpointerleave = this.frame.onblur = () => this.show(null);
    this.frame.onkeydown = (event) => this.press(event);
    if (!chart.zoom_group) return;
    this.frame.classList.add("zooms");
    this.frame.onpointerdown = (event) => this.brush(event);
    this.frame.ondblclick = () => page.zoom(chart.zoom_group, null);
  }

  get reader() {
    return (this.ownReader ??= READERS[this.chart.kind](this.chart));
  }

  get span() {
    return this.page.spans.get(this.chart.zoom_group) ?? this.whole;
  }

  get isNearView() {
    const { top, bottom } = this.frame.getBoundingClientRect();
    return bottom > -210 && top < innerHeight + 210;
  }

  async refresh() {
    const room = this.frame.clientWidth, margin = room > 600 ? 170 : 84;
    const isStacked = Boolean(this.element.closest("#timed")); // one above another, so their times must line up
    // `room` is the width of the whole chart, and `margin` what is left of its axes.
    const values = { ...this.page.signals, span: this.span, room, margin: isStacked ? margin : 56 };
    if (this.view?.signal("room") !== room) return this.draw(values, isStacked);
    const changed = Object.keys(values).filter((name) => `${values[name]}` !== `${this.view.signal(name)}`);
    for (const name of changed) this.view.signal(name, values[name]);
    if (changed.length) await this.view.runAsync();
    if (this.stop && this.frame.matches(":focus-visible")) this.show(this.stop);
  }

  async draw(values, isStacked) {
    if (!window.vegaEmbed) await loadLibrary();
    this.view?.finalize();
    const { config, layers } = this.page.data, { spec } = this.chart, { room, margin } = values;
    const shared = Object.entries(values).map(([name, value]) => ({ name, value }));
    const whole = {
      ...spec,
      layer: layers[spec.layer],
      params: [...shared, ...spec.params.filter(({ name }) => !(name in values))],
      datasets: { ...spec.datasets, events: this.events.map(([time]) => ({ time })) },
      config: { ...config, axisY: isStacked ? { minExtent: margin, maxExtent: margin, titleX: -66 } : {} },
      width: room,
      autosize: { type: "fit-x", contains: "padding" },
      background: "transparent",
    };
    // `ast` has Vega interpret its expressions, as the page's policy forbids eval.
    const options = { mode: "vega-lite", renderer: "svg", ast: true, actions: false, tooltip: false, defaultStyle: false };
    this.view = (await vegaEmbed(this.drawing, whole, { ...options, hover: false, logLevel: 1 })).view;
    this.view.addEventListener("pointermove", (event, item) => this.hover(event, item?.datum));
    this.view.addEventListener("click", (event, item) => item?.datum?.port && this.page.choose({ link: item.datum.port }));
  }

  // Where the area inside the axes begins, within the frame.
  get origin() {
    const [left, top] = this.view.origin(), padding = this.view.padding();
    return [left + padding.left, top + padding.top];
  }

  pixelsOf(event) {
    const box = this.frame.getBoundingClientRect(), [left, top] = this.origin;
    return [event.clientX - box.left - left, event.clientY - box.top - top];
  }

  hover(event, datum) {
    const [left, top] = this.pixelsOf(event), [x, y] = [this.view.scale("x"), this.view.scale("y")];
    if (left < -6 || left > this.view.width() + 6 || top < -6 || top > this.view.height() + 6) return this.show(null);
    const pixelsTo = (stop) => Math.hypot(x(stop.x) - left, y(stop.y) - top);
    const across = x.invert(clamp(left, 0, this.view.width()));
    const stop = this.reader.at({ x: across, y: y.invert(top), pixelsTo, datum, followed: this.page.signals.followed });
    const events = this.events.filter(([time]) => Math.abs(x(time) - left) < 4);
    const lines = [...events.map(([time, text]) => `${number(time, 9)} ms: ${text}`), ...(stop ? [stop.text()] : [])];
    this.show(lines.length ? { x: across, ...stop, text: () => lines.join("\n") } : null, event);
  }

  // Marks a stop, and puts its text beside the pointer or beside the mark.
  show(stop, event) {
    const tip = byId("tip");
    this.cursor.hidden = !stop;
    tip.textContent = stop?.text() ?? "";
    if (!stop) return;
    const [left, top] = this.origin, isPoint = stop.y !== undefined;
    const x = left + clamp(this.view.scale("x")(stop.x), 0, this.view.width());
    const y = top + (isPoint ? this.view.scale("y")(stop.y) : 0);
    this.cursor.className = isPoint ? "ring" : "crosshair";
    Object.assign(this.cursor.style, { left: `${x}px`, top: `${y}px`, height: isPoint ? "" : `${this.view.height()}px` });
    const box = this.frame.getBoundingClientRect();
    tip.style.left = `${clamp((event?.clientX ?? box.left + x) + 12, 0, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${clamp((event?.clientY ?? box.top + y) + 16, 0, innerHeight - tip.offsetHeight - 4)}px`;
  }

  brush(down) {
    if (down.button || !this.view) return;
    const ends = (event) => [down, event].map((at) => clamp(this.pixelsOf(at)[0], 0, this.view.width())).sort((a, b) => a - b);
    const brush = add(this.frame, "div", { class: "brush" }), done = new AbortController();
    const on = (name, handle) => addEventListener(name, handle, { signal: done.signal });
    const finish = () => {
      done.abort();
      brush.remove();
    };
    on("pointermove", (event) => {
      const [left, right] = ends(event);
      Object.assign(brush.style, { left: `${this.origin[0] + left}px`, width: `${right - left}px` });
    });
    on("pointercancel", finish);
    on("pointerup", (event) => {
      const [left, right] = ends(event);
      finish();
      if (right - left > 4) this.zoomTo([left, right].map(this.view.scale("x").invert));
    });
  }

  zoomTo([low, high]) {
    const [first, last] = this.whole, length = high - low;
    if (length >= last - first) return this.page.zoom(this.chart.zoom_group, null);
    if (length < 1e-9 * (last - first)) return;
    const start = clamp(low, first, last - length);
    this.page.zoom(this.chart.zoom_group, [start, start + length]);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.view) return;
    const stride = event.shiftKey ? 10 : 1;
    const moves = {
      ArrowRight: () => this.move(0, stride),
      ArrowLeft: () => this.move(0, -stride),
      End: () => this.move(0, Infinity),
      Home: () => this.move(0, -Infinity),
      ArrowDown: () => this.move(1, 0),
      ArrowUp: () => this.move(-1, 0),
      Enter: () => this.stop?.port && this.page.choose({ link: this.stop.port }),
    };
    const zooms = { "+": () => this.zoomBy(0.5), "=": () => this.zoomBy(0.5), "-": () => this.zoomBy(2), 0: () => this.zoomBy(1e12) };
    const action = moves[event.key] ?? (this.chart.zoom_group && zooms[event.key]);
    if (!action) return;
    event.preventDefault();
    action();
  }

  // Around the stop that the keyboard is at.
  zoomBy(factor) {
    const [low, high] = this.span, middle = this.stop?.x ?? (low + high) / 2;
    this.zoomTo([-0.5, 0.5].map((side) => middle + side * factor * (high - low)));
  }

  // To another track, or along this one. The first key goes to the first stop in view, and a zoomed chart follows.
  move(across, along) {
    const tracks = this.reader.tracks.filter((stops) => stops.length), [low, high] = this.chart.zoom_group ? this.span : [];
    if (!tracks.length) return;
    if (this.stop) this.track = clamp(this.track + across, 0, tracks.length - 1);
    const stops = tracks[this.track], from = this.stop;
    if (!from && Number.isFinite(along)) this.stop = stops.find(({ x }) => x >= low) ?? stops[0];
    else if (along) this.stop = stops[clamp(stops.indexOf(from) + along, 0, stops.length - 1)];
    else if (!stops.includes(from)) this.stop = nearest(stops, ({ x }) => Math.abs(x - from.x));
    this.show(this.stop);
    if (this.stop.x < low || this.stop.x > high) this.zoomBy(1);
  }
}
