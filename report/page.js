// What is selected on the page, and which figures follow from that.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function runPage() {
  const { charts } = data, whole = [0, data.end || 1];
  // As maps, because a job may be named like a property of every object.
  const [paths, links, jobs] = [data.paths, charts.links, charts.jobs].map((it) => new Map(Object.entries(it)));
  const view = { span: whole, marks: data.marks, ports: [], zoom: (span) => select({ span }), chooseLink: (link) => select({ link }) };

  function select({ job, link, span }) {
    if (job !== undefined) Object.assign(view, { job, link: paths.get(job)?.link, ports: paths.get(job)?.ports ?? [] });
    if (link !== undefined) view.link = link;
    if (span !== undefined) view.span = span ?? whole;
    draw();
  }

  function details(id, plots, name, table) {
    drawAll(byId(id), plots ?? [], view);
    if (!plots && name !== undefined) {
      byId(id).hidden = false;
      add(byId(id), "p", { class: "note" }, `No figures of ${name}: it sent nothing, or is left out for room. See ${table}.`);
    }
  }

  const pipelines = charts.pipelines.map((chart) => [add(byId("pipelines"), "section"), chart]);

  // It shows one iteration, so it has a time of its own.
  function drawPipeline(place, chart, span) {
    const bars = chart.lanes.flatMap((lane) => lane.bars);
    const all = [Math.min(0, ...bars.map((bar) => bar[1])), Math.max(0, ...bars.map((bar) => bar[2]))];
    drawAll(place, [chart], { span: span ?? all, zoom: (to) => drawPipeline(place, chart, to) });
  }

  function draw() {
    const position = scrollY;
    byId("job").value = view.job;
    byId("link").value = view.link;
    byId("whole").disabled = view.span === whole;
    const [headline, ...more] = [charts.iterations, charts.completions].filter((plot) => plot.series.length);
    byId("overview").hidden = !headline; // first, as the topology's width depends on it
    drawAll(byId("topology"), [charts.topology], view);
    drawAll(byId("overview"), headline ? [headline] : [], view);
    drawAll(byId("placements"), charts.placements, view);
    for (const [place, chart] of pipelines) drawPipeline(place, chart);
    drawAll(byId("timeline"), [charts.timeline, ...more], view);
    details("link-charts", links.get(view.link), view.link, "queues.csv");
    details("job-charts", jobs.get(view.job), view.job, "sockets.csv");
    drawAll(byId("decisions"), [charts.decisions], view);
    for (const row of document.querySelectorAll("#jobs tbody tr")) {
      row.classList.toggle("chosen", row.querySelector("button").textContent === view.job);
    }
    scrollTo(scrollX, position);
  }

  for (const id of ["topology", "overview"]) byId(id).classList.toggle("wide", charts.topology.nodes.length > 80);
  byId("topology").parentNode.hidden = !charts.topology.nodes.length && !charts.iterations.series.length;
  for (const [id, names] of [["job", data.jobs], ["link", [...links.keys()]]]) {
    for (const name of names) add(byId(id), "option", { value: name }, name);
    byId(id).onchange = () => select({ [id]: byId(id).value });
  }
  for (const button of document.querySelectorAll("[data-select]")) {
    const choice = JSON.parse(button.dataset.select);
    button.onclick = () => {
      select(choice);
      if (choice.link) byId("link-charts").scrollIntoView({ block: "center" });
    };
  }
  byId("whole").onclick = () => select({ span: null });
  document.querySelector("nav").hidden = !data.end;
  const [job] = data.end ? data.jobs : [];
  Object.assign(view, { job, link: [...links.keys()][0] }, paths.get(job));
  return draw;
}

function plotsPage() {
  const timelines = (data.timelines ?? []).map((chart) => [add(byId("timelines"), "section"), chart]);
  const drawTimed = (place, chart, span) =>
    drawAll(place, [chart], { span: span ?? [0, data.end], zoom: (to) => drawTimed(place, chart, to) });
  return () => {
    drawAll(byId("plots"), data.plots, {});
    for (const [place, chart] of timelines) drawTimed(place, chart);
  };
}

const redraw = data.plots ? plotsPage() : runPage();
let drawnWidth = document.body.clientWidth;
redraw();
new ResizeObserver(() => {
  if (drawnWidth !== document.body.clientWidth) requestAnimationFrame(redraw);
  drawnWidth = document.body.clientWidth;
}).observe(document.body);
