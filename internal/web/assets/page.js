// Everything that the daemon sends is put in the page as text, never as markup.
import { draw } from "./chart.js";
import { bytes, compact, count, duration, plural } from "./format.js";

const refreshMilliseconds = 2000;
const oldSeconds = 60;
const unknown = "–";
const tones = { publishing: "well", recovering: "warn", paused: "warn" };

const find = (selector) => document.querySelector(selector);
const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);
const chosen = () => new URLSearchParams(location.hash.slice(1)).get("database") ?? "";
const tone = (db) => (db.fault ? "fault" : (tones[db.state] ?? "fault"));

function element(name, className, ...children) {
  const node = document.createElement(name);
  node.className = className;
  node.append(...children);
  return node;
}
const cell = (content, className = "") => element("td", className, content);
const number = (content, warn) => cell(content, warn ? "number warn" : "number");

function summarize(tone, headline, detail) {
  find("#summary").className = tone;
  find("#headline").textContent = headline;
  find("#detail").textContent = detail;
  document.title = `${headline} · Outbox Relay`;
}

function showSummary(databases) {
  const having = (wanted) => databases.filter((db) => tone(db) === wanted);
  const [faulty, waiting] = [having("fault"), having("warn")];
  const parked = sum(databases, (db) => db.status?.parked_transactions ?? 0);
  const led = databases.filter((db) => db.led_here).length;
  const several = databases.length > 1;
  let role = led ? "This daemon is the leader." : "This daemon is not the leader.";
  if (several) role = `This daemon leads ${led} of ${plural(databases.length, "database")}.`;

  if (faulty.length) summarize("fault", several ? `A fault in ${plural(faulty.length, "database")}` : "Not publishing", role);
  else if (waiting.length) summarize("warn", `${several ? waiting[0].name : "The relay"} is ${waiting[0].state}`, role);
  else if (parked) summarize("warn", `Publishing, with ${plural(parked, "transaction")} parked`, role);
  else summarize("well", "Publishing", role);
}

function showFigure(id, value, caption, history, options) {
  find(`#${id} output`).textContent = value;
  find(`#${id} small`).textContent = caption;
  draw(find(`#${id} .plot`), history, { ...options, title: `${id} over the last five minutes` });
}

function showCharts(databases, history) {
  const figures = databases.flatMap((db) => db.status ?? []);
  const recent = history.slice(-3);
  const latest = recent.findLast((point) => point.lag !== null);
  const oldest = Math.max(0, ...figures.map((f) => f.oldest_pending_seconds));
  const backlog = sum(figures, (f) => f.backlog);

  showFigure("rate", count(Math.ceil(sum(recent, (point) => point.rate) / recent.length)), "events a second, from this daemon",
    history, { keys: ["rate"], label: compact, least: 10 });
  showFigure("backlog", figures.length ? count(backlog) : unknown,
    backlog ? `events waiting; the oldest for ${duration(oldest)}` : "events waiting",
    history, { keys: ["backlog"], label: compact, least: 10 });
  showFigure("latency", latest ? duration(latest.lag) : unknown,
    latest ? `at worst, from enqueue; commit (grey) ${duration(latest.commit)}` : "nothing published here just now",
    history, { keys: ["lag", "commit"], label: duration, least: 0.02 });
}

function databaseRows(db) {
  const link = element("a", "", db.name);
  link.href = "#" + new URLSearchParams({ database: db.name });
  const f = db.status;
  const figures = f
    ? [number(f.last_relayed_id), number((f.backlog_is_estimate ? "about " : "") + count(f.backlog)), number(f.backlog ? duration(f.oldest_pending_seconds) : unknown, f.oldest_pending_seconds > oldSeconds),
      number(count(f.parked_events), f.parked_events > 0), number(bytes(f.disk_bytes))]
    : Array.from({ length: 5 }, () => number(unknown));
  const leader = cell(f?.leader || unknown);
  if (db.led_here) leader.append(" (this daemon)");
  const row = element("tr", "", cell(link), cell(element("span", `pill ${tone(db)}`, db.state)), leader, ...figures);
  if (!db.fault) return [row];
  const fault = cell(db.fault, "prose fault");
  fault.colSpan = row.cells.length;
  return [row, element("tr", "", fault)];
}

function showParked(databases) {
  const rows = databases.flatMap((db) => db.parked.map((t) => element("tr", "",
    cell(db.name), number(t.id), cell(t.topics.join(", "), "prose"), number(count(t.events)), number(duration(t.seconds)), cell(t.reason, "prose"))));
  const all = sum(databases, (db) => db.status?.parked_transactions ?? 0);
  const unread = databases.filter((db) => !db.status).length;
  find("#parked tbody").replaceChildren(...rows);
  find("#parked").hidden = rows.length === 0;
  let note = unread ? `Unknown for ${plural(unread, "database")}.` : "None.";
  if (all) note = "The relay retries these by itself. To step in, see “relay parked --help”.";
  if (all > rows.length) note = `The oldest ${count(rows.length)} of ${count(all)}. ${note}`;
  find("#parked-note").textContent = note;
}

function show(status) {
  const picked = status.databases.filter((db) => db.name === chosen());
  const databases = picked.length ? picked : status.databases;
  const rank = (db) => ["fault", "warn", "well"].indexOf(tone(db));
  find("#instance").textContent = `${status.version} on ${status.instance}`;
  find("#show-all").hidden = databases.length === status.databases.length;
  find("#databases tbody").replaceChildren(...databases.toSorted((a, b) => rank(a) - rank(b)).flatMap(databaseRows));
  showSummary(status.databases);
  showCharts(databases, status.history);
  showParked(databases);
}

let timer;

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return; // a forgotten tab costs the database nothing
  try {
    const reply = await fetch("status.json?" + new URLSearchParams({ database: chosen() }), { signal: AbortSignal.timeout(15000) });
    if (!reply.ok) throw new Error(reply.statusText);
    show(await reply.json());
    document.body.className = "";
  } catch (error) {
    summarize("fault", "The daemon does not answer", `These figures are old (${error.message}).`);
    document.body.className = "stale";
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, refreshMilliseconds - (Date.now() % refreshMilliseconds) + 200);
}

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
