"use strict";

// Members choose much of the text here. It reaches the page only as text nodes and titles.

const POLL_MS = 2000;
const TIMEOUT_MS = 10000;
const ROWS_AT_A_TIME = 200;
const CAUSES_SHOWN = 3;
/** From worst to best. Each is also a class in the style sheet. */
const TONES = ["unavailable", "stale", "notice", "syncing", "synced", "absent"];

const byId = (id) => document.getElementById(id);
const numbers = new Intl.NumberFormat("en");
const names = new Intl.Collator("en", { numeric: true });
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** The last answer of /status, and its members in the order shown. */
let status = null;
let members = [];
let limit = ROWS_AT_A_TIME;
/** Each member's rows, kept while they say the same, so that a selection in them survives. */
let drawn = new Map();

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Gives `parent` these children, touching only what differs. */
function reconcile(parent, children) {
  children.forEach((child, at) => {
    const present = parent.childNodes[at];
    if (!present) parent.append(child);
    else if (!present.isEqualNode(child)) present.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function count(number, noun) {
  return `${numbers.format(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

function toneOf(cache) {
  if (cache.reason === "NotServed") return "absent";
  return cache.state === "Synced" && cache.skipped ? "notice" : cache.state.toLowerCase();
}

function rankOf(member) {
  const tones = member.resources.map(toneOf);
  const own = member.ready ? "synced" : !member.reason ? "syncing" : tones.length ? "stale" : "unavailable";
  return Math.min(...[own, ...tones].map((tone) => TONES.indexOf(tone)));
}

/** What the filter searches. */
function textOf(member) {
  const labels = Object.entries(member.labels).map(([key, value]) => `${key}=${value}`);
  const caches = member.resources.map((cache) => [cache.state, cache.reason, cache.message, cache.notice]);
  const own = [member.name, member.kubernetesVersion, member.reason, member.message, ...(member.holders ?? [])];
  return [own, labels, caches].flat(2).join(" ").toLowerCase();
}

/** The member's own trouble, and then whatever of its caches' trouble that does not explain. */
function causesOf(member) {
  const causes = member.reason ? [{ ...member, tone: TONES[member.rank], subject: member.reason }] : [];
  for (const cache of member.resources) {
    const tone = toneOf(cache);
    if (cache.reason && cache.reason !== member.reason && tone !== "absent") {
      causes.push({ ...cache, tone, subject: `${cache.resource}: ${cache.reason}` });
    } else if (cache.notice) {
      causes.push({ tone: "notice", subject: cache.resource, message: cache.notice });
    }
  }
  return causes;
}

function cell(cache) {
  if (!cache) return element("td", { className: "absent", title: "Not watched here" }, "–");
  const tone = toneOf(cache);
  const title = [
    `${cache.state} since ${times.format(new Date(cache.since))}`,
    `${count(cache.objects, "object")}, ${size(cache.packedBytes)}`,
    cache.namespaces && `In ${cache.namespaces.join(", ")}`,
    cache.message,
    cache.notice,
  ].filter(Boolean).join("\n");
  const node = element("td", { className: tone, title }, tone === "absent" ? "Not served" : cache.state);
  if (cache.objects || ["Synced", "Stale"].includes(cache.state)) {
    node.append(element("span", {}, numbers.format(cache.objects)));
  }
  return node;
}

/** The owner comes first. */
function holdersCell({ holders, owner }) {
  if (!holders.length) return element("td", { className: "unavailable" }, "No replica");
  const copies = holders.filter((name) => name !== owner);
  const text = [...(holders.includes(owner) ? [`${owner} (owner)`] : []), ...copies].join(", ");
  return element("td", { className: "absent" }, text);
}

function causeLine({ tone, subject, since, message }) {
  const when = since ? ` since ${times.format(new Date(since))}` : "";
  return element("p", {}, element("b", { className: tone }, subject), `${when}: ${message}`);
}

function rows(member, columns) {
  const title = Object.entries(member.labels).map((label) => label.join("=")).join("\n");
  const version = element("small", {}, member.kubernetesVersion ?? "");
  const caches = new Map(member.resources.map((cache) => [cache.resource, cache]));
  const name = element("th", { scope: "row", title }, member.name, version);
  const grid = element("tr", {}, name, ...columns.map((column) => cell(caches.get(column))));
  if (status.replica) grid.append(holdersCell(member));

  const causes = causesOf(member);
  if (!causes.length) return [grid];
  const lines = causes.slice(0, CAUSES_SHOWN).map(causeLine);
  if (causes.length > lines.length) {
    lines.push(element("p", {}, `and ${causes.length - lines.length} more; point at a cell for its cause`));
  }
  const spread = element("td", { colSpan: grid.childNodes.length }, element("div", {}, ...lines));
  return [grid, element("tr", { className: "causes" }, spread)];
}

/** A hub that is down matters more than any member, so it comes first. */
function drawHub() {
  const { reason, since, message } = status.hub ?? {};
  byId("hub").hidden = !reason;
  reconcile(byId("hub"), !reason ? [] : [
    element("h2", {}, "The hub is down"),
    causeLine({ tone: "unavailable", subject: reason, since, message }),
    element("p", {}, "Until it is back, its tokens cannot be checked, status is not written, and members and targets stay as they are."),
  ]);
}

function drawSummary() {
  const caches = members.flatMap((member) => member.resources);
  const sum = (field) => caches.reduce((total, cache) => total + cache[field], 0);
  const having = (tone) => members.filter((member) => TONES[member.rank] === tone).length;
  const words = { notice: "incomplete" };
  const tally = TONES.filter(having).map((tone) =>
    element("b", { className: tone }, `${numbers.format(having(tone))} ${words[tone] ?? tone}`));
  reconcile(byId("summary"), [
    ...(status.hub?.reason ? [element("b", { className: "unavailable" }, "Hub down")] : []),
    element("span", {}, count(members.length, "cluster") + (status.membersKnown ? "" : " known")),
    ...tally,
    element("span", { className: "absent" }, `${count(sum("objects"), "object")} in ${size(sum("packedBytes"))}`),
  ]);
  reconcile(byId("problems"), status.problems.map(({ message }) => element("li", {}, message)));
  const troubled = having("unavailable") + having("stale");
  document.title = status.hub?.reason ? "Hub down – Fleetwatch" : troubled ? `(${troubled}) Fleetwatch` : "Fleetwatch";
  byId("version").textContent = `v${status.version}`;
}

function drawGrid() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matching = members.filter((member) => words.every((word) => member.text.includes(word)));
  const shown = matching.slice(0, limit);
  const resources = members.flatMap((member) => member.resources.map((cache) => cache.resource));
  const columns = [...new Set(resources)].sort(names.compare);

  const grid = byId("grid");
  const headings = ["Cluster", ...columns, ...(status.replica ? ["Held by"] : [])].map((name) => element("th", { scope: "col" }, name));
  reconcile(grid.tHead, [element("tr", {}, ...headings)]);
  const before = drawn;
  drawn = new Map(shown.map(({ name }) => [name, before.get(name) ?? element("tbody", {})]));
  for (const [name, body] of before) if (!drawn.has(name)) body.remove();
  let previous = grid.tHead;
  for (const member of shown) {
    const body = drawn.get(member.name);
    reconcile(body, rows(member, columns));
    if (previous.nextSibling !== body) previous.after(body);
    previous = body;
  }

  byId("shown").textContent = `Showing ${numbers.format(shown.length)} of ${count(matching.length, "cluster")}`;
  byId("more").hidden = shown.length === matching.length;
  byId("empty").hidden = shown.length > 0;
  const none = status.membersKnown ? "The fleet has no members yet." : "The fleet's members are not known.";
  byId("empty").textContent = members.length ? "No cluster matches the filter." : none;
}

function announce(text, isOffline) {
  const banner = byId("banner");
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
  document.body.classList.toggle("offline", isOffline);
}

async function refresh() {
  try {
    const answer = await fetch("status", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!answer.ok) throw new Error(`HTTP ${answer.status}`);
    status = await answer.json();
  } catch (error) {
    const age = status ? ` This is the fleet as of ${times.format(new Date(status.time))}.` : "";
    return announce(`cluster-manager does not answer (${error.message}).${age}`, true);
  }
  members = status.members.map((member) => ({ ...member, rank: rankOf(member), text: textOf(member) }));
  members.sort((a, b) => a.rank - b.rank || names.compare(a.name, b.name));
  announce(status.ready ? "" : "The gateway is not ready: the first sync has not settled, or it is stopping.", false);
  drawHub();
  drawSummary();
  drawGrid();
}

async function poll() {
  try {
    if (!status || !document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

byId("filter").value = new URLSearchParams(location.search).get("filter") ?? "";
byId("filter").addEventListener("input", ({ target: { value } }) => {
  history.replaceState(null, "", value ? `?${new URLSearchParams({ filter: value })}` : location.pathname);
  limit = ROWS_AT_A_TIME;
  if (status) drawGrid();
});
byId("more").addEventListener("click", () => {
  limit += ROWS_AT_A_TIME;
  drawGrid();
});
poll();
