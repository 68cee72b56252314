// What the reader has chosen. It is kept apart from the data, so that it outlasts an update.

const view = {
  words: [],
  selected: [],
  opened: new Set(),
  limits: new Map(),
};

let overview;
let devices = new Map();
let deviceTexts = new Map();

function takeOverview(fresh) {
  overview = fresh;
  devices = new Map(fresh.devices.map((device) => [device.name, device]));
  const textOf = (device) => [device.name, device.rack ?? "", ...device.groups].join("\n").toLowerCase();
  deviceTexts = new Map(fresh.devices.map((device) => [device.name, textOf(device)]));
  view.selected = view.selected.filter((name) => devices.has(name));
}

const isNarrowed = () => view.words.length > 0 || view.selected.length > 0;

function toggleSelection(names) {
  view.selected = JSON.stringify(names) === JSON.stringify(view.selected) ? [] : names;
  render();
}

function clearNarrowing() {
  byId("filter").value = "";
  view.words = [];
  view.selected = [];
  render();
}

// Each word must be in the entry's own text, or in the target's name, rack or groups.
function matchingTargets(entry) {
  if (!view.words.length) return entry.targets;
  const { stage, path, cause, status, reason, outcome, note, value, fields = [] } = entry;
  const values = fields.flatMap((row) => [row.field, valueText(row.desired), valueText(row.observed)]);
  const text = [stage, path, cause, status, reason, outcome, note, value, values].flat().join("\n").toLowerCase();
  const left = view.words.filter((word) => !text.includes(word) && word !== entry.folded?.toLowerCase());
  const textOf = (name) => deviceTexts.get(name) ?? name.toLowerCase();
  return entry.targets.filter((name) => left.every((word) => textOf(name).includes(word)));
}

function narrowed(entries) {
  if (!isNarrowed()) return entries;
  const selected = new Set(view.selected);
  return entries.filter((entry) => matchingTargets(entry).some((name) => !selected.size || selected.has(name)));
}

function matchingDevices() {
  const own = overview.devices.map((device) => ({ targets: [device.name], status: device.state }));
  return new Set([...own, ...overview.differences, ...overview.unread].flatMap(matchingTargets));
}

const shareOf = (shown, all) =>
  isNarrowed() ? `${number(shown.length)} of ${number(all.length)} match` : number(all.length);

// Returns the items to show, and the button for more if there are any.
function capped(key, items, first) {
  const limit = view.limits.get(key) ?? first;
  const showMore = () => {
    view.limits.set(key, limit * 3);
    render();
  };
  const label = `Show more (${number(items.length - limit)} left)`;
  const button =
    items.length > limit && el("button", { class: "more", "data-key": `more ${key}`, click: showMore }, label);
  return [items.slice(0, limit), button];
}

// The content is built only once it is opened.
function disclosure(key, summary, build) {
  const details = el("details", { open: view.opened.has(key) }, el("summary", { "data-key": `open ${key}` }, summary));
  const follow = () => {
    if (details.open && details.children.length === 1) details.append(el("div", {}, build()));
    if (details.open) view.opened.add(key);
    else view.opened.delete(key);
  };
  details.addEventListener("toggle", follow);
  follow();
  return details;
}

function longText(text, most = 300) {
  if (text.length <= most) return text;
  const key = `text ${text.length} ${text.slice(0, 2 * most)}`;
  return disclosure(key, [clip(text, most), quiet(` (${countOf(text.length, "character")})`)], () => text);
}

const targetsText = (entry) => el("span", { class: "targets" }, longText(entry.folded, 90));
const pathText = (path) => el("code", {}, longText(path.join(" ").trim(), 160));

function drawSelection() {
  const chosen = view.selected.map((name) => devices.get(name));
  const counts = [narrowed(overview.differences).length, narrowed(overview.history).length];
  draw("selection", [chosen, view.words, counts], () => {
    if (!isNarrowed()) return null;
    const [device] = chosen;
    const single = chosen.length === 1 && [
      quiet(brief([device.type, device.rack, ...device.groups].filter(Boolean))),
      Object.entries(device.stages).map(([stage, state]) =>
        badge(STATES.of(state), `${clip(stage, 30)}: ${STATES.of(state).label}`),
      ),
    ];
    return [
      chosen.length > 0 && [el("strong", {}, brief(view.selected, 2)), single || tallyDevices(chosen)],
      view.words.length > 0 && el("strong", {}, `“${clip(view.words.join(" "), 40)}”`),
      el("a", { href: "#differences", "data-key": "differences" }, countOf(counts[0], "difference")),
      el("a", { href: "#history", "data-key": "history" }, `${number(counts[1])} in history`),
      el("button", { "data-key": "clear", click: clearNarrowing }, "Clear (Esc)"),
    ];
  });
}
