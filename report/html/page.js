// What is chosen and zoomed on the page, and which charts follow from that.

const data = JSON.parse(byId("data").textContent);
const figures = new Map(); // by the element that holds them
const page = {
  data,
  signals: { followed: "", link: "", ports: [] },
  spans: new Map(), // of the zoom groups that are zoomed
  zoom(group, span) {
    if (span) page.spans.set(group, span);
    else page.spans.delete(group);
    update();
  },
};

// Drawing takes time, so changes wait their turn. The page is busy until all are done.
let queue = Promise.resolve(), waiting = 0;
function inTurn(change) {
  const main = document.querySelector("main");
  main.ariaBusy = ++waiting > 0;
  queue = queue.then(change).catch(reportError).then(() => (main.ariaBusy = --waiting > 0));
}

// Empty charts are null. All are placed before any is drawn, since each one's width depends on how many there are.
function place(parent, charts) {
  for (const figure of figures.get(parent) ?? []) figure.view?.finalize();
  parent.replaceChildren();
  figures.set(parent, charts.filter(Boolean).map((chart) => new Figure(parent, chart, page)));
  for (const figure of figures.get(parent)) comingIntoView.observe(figure.frame);
}

// Only what can be seen is drawn, until the page is printed.
async function refresh() {
  if (byId("whole")) byId("whole").disabled = !page.spans.size;
  for (const figure of [...figures.values()].flat()) if (figure.isNearView || page.drawsAll) await figure.refresh();
}

const update = () => inTurn(refresh);
const comingIntoView = new IntersectionObserver(update, { rootMargin: "200px" });

function runPage() {
  // As maps, because a job may be named like a property of every object.
  const [paths, links, jobs] = [data.paths, data.link_charts, data.job_charts].map((it) => new Map(Object.entries(it)));

  function details(id, plots, name, table) {
    inTurn(() => {
      place(byId(id), plots ?? []);
      const excuse = `No figures of ${name}: it sent nothing, or is left out for room. See ${table}.`;
      if (!plots && name) add(byId(id), "p", { class: "note" }, excuse);
    });
  }

  page.choose = ({ job, link, span }) => {
    if (span) page.spans.set("run", span);
    if (job !== undefined) {
      Object.assign(page.signals, { followed: job, ports: paths.get(job)?.ports ?? [] });
      link ??= paths.get(job)?.link ?? "";
      byId("job").value = job;
      for (const row of document.querySelectorAll("#jobs tbody tr")) {
        row.classList.toggle("chosen", row.querySelector("button").textContent === job);
      }
    }
    byId("link").value = page.signals.link = link;
    details("link-charts", links.get(link), link, "queues.csv");
    if (job !== undefined) details("job-charts", jobs.get(job), job, "sockets.csv");
    update();
  };

  for (const [id, names] of [["job", data.jobs], ["link", [...links.keys()]]]) {
    for (const name of names) add(byId(id), "option", { value: name }, name);
    byId(id).onchange = () => page.choose({ [id]: byId(id).value });
  }
  for (const button of document.querySelectorAll("[data-select]")) {
    const choice = JSON.parse(button.dataset.select);
    button.onclick = () => {
      page.choose(choice);
      if (choice.link) inTurn(() => byId("link-charts").scrollIntoView({ block: "center" }));
    };
  }

  const [job] = data.end ? data.jobs : [];
  page.choose({ job, link: paths.get(job)?.link ?? [...links.keys()][0] ?? "" });
}

// A table of the jobs whose names have the text that is typed, each under every policy.
function jobLookup({ policies, names, rows, refusals }) {
  const MOST = 8, body = document.querySelector("#lookup-table tbody"), search = byId("search");

  function follow(name, arrival, end) {
    const margin = (end - arrival) / 10 || data.end / 100;
    page.signals.followed = name;
    page.zoom("run", [Math.max(arrival - margin, 0), end + margin]);
  }

  function addRows(index) {
    const [gpus, arrival, ...outcomes] = rows[index];
    const last = Math.max(arrival, ...outcomes.map(([start, , end]) => end ?? start ?? 0));
    outcomes.forEach(([start, waited, end, completion, restarts, refusal], policy) => {
      const line = add(body, "tr"), first = add(line, "td");
      if (!policy) add(first, "button", {}, names[index]).onclick = () => follow(names[index], arrival, last);
      add(line, "td", {}, policies[policy]);
      for (const value of [gpus, arrival, start, waited, end, completion, restarts]) {
        add(line, "td", { class: "number" }, value === null ? "-" : number(value));
      }
      add(line, "td", {}, refusals[refusal] ?? "");
    });
  }

  function list() {
    const text = search.value.trim().toLowerCase(), isExact = (index) => names[index].toLowerCase() === text;
    const found = [...names.keys()].filter((index) => names[index].toLowerCase().includes(text));
    found.sort((a, b) => isExact(b) - isExact(a));
    body.replaceChildren();
    found.slice(0, MOST).forEach(addRows);
    byId("found").textContent = found.length
      ? `${Math.min(found.length, MOST)} of ${number(found.length, 9)}, the longest wait first.`
      : "No job on this page has that name.";
  }
  search.oninput = list;
  list();
}

// A run does not know of its comparison or sweep, and may be copied out of it. Its place tells.
if (byId("batch")) byId("batch").hidden = !/\/points\/[^/]*-seed\d+-[^/]+\/report\.html$/.test(location.pathname);
if (data.lookup) jobLookup(data.lookup);
if (byId("whole")) {
  byId("whole").onclick = () => {
    page.spans.clear();
    update();
  };
}

for (const [id, charts] of Object.entries(data.charts)) place(byId(id), charts);
if (data.paths) runPage();
onresize = update;
onbeforeprint = () => {
  page.drawsAll = true;
  update();
};
