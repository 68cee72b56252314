// How each state looks. Each has a sign and a word as well as a colour.

function looksOf(rows) {
  const looks = new Map(rows.map(([name, tone, sign, label]) => [name, { name, tone, sign, label }]));
  return {
    all: [...looks.values()],
    of: (name) => looks.get(name) ?? { name, tone: "violet", sign: "?", label: clip(String(name), 30) },
  };
}

// Worst first.
const STATES = looksOf([
  ["drift", "red", "!", "drift"],
  ["unknown", "violet", "?", "unknown"],
  ["waiting", "slate", "…", "waiting"],
  ["pending", "amber", "+", "pending"],
  ["held", "blue", "=", "held"],
  ["in_sync", "green", "✓", "in sync"],
  ["unscanned", "blank", "–", "not scanned"],
]);

const IGNORED = { name: "ignored", tone: "blank", sign: "–", label: "ignored" };
const FLAPPING = { name: "flapping", tone: "amber", sign: "↕", label: "flapping" };

const lookOfCause = (cause) => (cause === "ignored" ? IGNORED : STATES.of(cause));

function worstOf(states) {
  const present = new Set(states);
  return STATES.all.find((look) => present.has(look.name)) ?? STATES.of("unknown");
}

const sign = (look) => el("span", { class: "sign", "data-tone": look.tone, "aria-hidden": "true" }, look.sign);

function badge(look, text = look.label) {
  return el("span", { class: "badge", "data-tone": look.tone, "data-state": look.name }, sign(look), text);
}

// `countIn` gives the number for a state's name.
function tally(looks, countIn) {
  const present = looks.all.filter((look) => countIn(look.name) > 0);
  const badges = present.map((look) => badge(look, `${number(countIn(look.name))} ${look.label}`));
  return el("span", { class: "badges" }, badges);
}

function tallyDevices(devices) {
  const byState = groupBy(devices, (device) => device.state);
  return tally(STATES, (state) => byState.get(state)?.length);
}

function describeDevice(device) {
  const stages = Object.entries(device.stages).filter(([, state]) => state !== "in_sync");
  const summary = Object.keys(device.stages).length ? STATES.of(device.state).label : "no stage covers it";
  const lines = stages.map(([stage, state]) => `${clip(stage, 60)}: ${STATES.of(state).label}`);
  return visible([`${clip(device.name, 100)}: ${summary}`, ...lines].join("\n"));
}
