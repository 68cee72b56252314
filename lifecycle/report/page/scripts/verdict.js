// The headline. It is green only if every stage in use has been read lately, and nothing was found.

const OLD_SNAPSHOT = HOUR;
const OLD_UNSCHEDULED_SCAN = DAY;
const SCAN_GRACE = 2 * MINUTE;

// Worst first.
const LEVELS = looksOf([
  ["bad", "red", "!"],
  ["unknown", "violet", "?"],
  ["attention", "amber", "+"],
  ["busy", "blue", "▸"],
  ["good", "green", "✓"],
]);

const stagesInUse = () => overview.stages.filter((stage) => stage.mode !== "unused");
const isOldSnapshot = () => !overview.live && now() - Date.parse(overview.generated) > OLD_SNAPSHOT;

// Returns why a stage's results may be out of date: "failed", "unscanned", "stale", or null.
function doubtAbout(stage) {
  if (stage.mode === "unused") return null;
  if (stage.error) return "failed";
  if (!stage.scanned) return "unscanned";
  const asOf = overview.live ? now() : Date.parse(overview.generated);
  const isStale = stage.next_scan
    ? asOf - Date.parse(stage.next_scan) > SCAN_GRACE + 3000 * (stage.seconds ?? 0)
    : asOf - Date.parse(stage.scanned) > OLD_UNSCHEDULED_SCAN;
  if (isStale) return "stale";
  return stage.counts.unscanned > 0 ? "unscanned" : null;
}

const finding = (level, title, detail, section) => ({ level, title, detail, section });

function deviceFinding(level, state, verbs, section) {
  const entries = [...overview.differences, ...overview.unread].filter((entry) => (entry.cause ?? entry.status) === state);
  const affected = overview.devices.filter((device) => [device.state, ...Object.values(device.stages)].includes(state));
  const names = unique([...affected.map((device) => device.name), ...entries.flatMap((entry) => entry.targets)]);
  const count = Math.max(names.length, ...stagesInUse().map((stage) => stage.counts[state] ?? 0));
  if (!count) return null;
  const places = entries.length ? unique(entries.map((entry) => `${clip(entry.folded, 40)} (${entry.stage})`)) : names;
  const racks = unique(affected.map((device) => device.rack).filter(Boolean)).sort(byName);
  const where = brief(places, 3) + (racks.length ? ` · ${racks.length > 1 ? "racks" : "rack"} ${brief(racks, 3)}` : "");
  return finding(level, `${countOf(count, "device")} ${verbs[count === 1 ? 0 : 1]}`, where, section);
}

function stageFinding(doubt, title) {
  const stages = stagesInUse().filter((stage) => doubtAbout(stage) === doubt);
  return (
    stages.length > 0 &&
    finding(
      "unknown",
      title,
      brief(
        stages.map((stage) => stage.stage),
        6,
      ),
      "stages",
    )
  );
}

function noticeFinding(noticeLevel, level, title) {
  const notice = overview.notices.find((candidate) => candidate.level === noticeLevel);
  return notice && finding(level, title, clip(notice.text.split("\n")[0], 120), "notices");
}

function rolloutFinding(run) {
  if (!run?.unfinished) return null;
  const level = run.status === "running" ? "busy" : run.status === "paused" ? "attention" : "bad";
  const detail = run.waits_for ? `waits for ${run.waits_for}` : run.message.split("\n")[0];
  const parts = [wavePosition(run), clip(detail, 160)].filter(Boolean);
  return finding(level, `Run ${run.id} is ${RUN_STATES.of(run.status).label}`, parts.join(" · "), "rollout");
}

function allClear() {
  const covered = overview.devices.filter((device) => Object.keys(device.stages).length > 0);
  if (!covered.length) return finding("unknown", "Nothing is being watched", "no stage covers any device", "stages");
  const isExplained = (device) => ["in_sync", "held"].includes(device.state);
  if (!covered.every(isExplained)) return finding("unknown", "Not everything has been scanned", "", "racks");
  const held = covered.filter((device) => device.state === "held").length;
  const uncovered = overview.devices.length - covered.length;
  const parts = [
    `${countOf(covered.length - held, "device")} as declared, in ${countOf(stagesInUse().length, "stage")}`,
    held > 0 && `${number(held)} held`,
    uncovered > 0 && `${number(uncovered)} that no stage covers`,
  ];
  return finding(
    "good",
    held ? "In sync, apart from holds" : "Everything is in sync",
    parts.filter(Boolean).join(" · "),
  );
}

function findings() {
  const anyScanned = stagesInUse().some((stage) => stage.scanned);
  const expired = unique(overview.holds.filter((hold) => hold.expired).map((hold) => hold.target));
  const unusual = unique(overview.outliers.map((outlier) => outlier.folded));
  const found = [
    deviceFinding("bad", "drift", ["has drifted", "have drifted"], "differences"),
    rolloutFinding(overview.rollout),
    noticeFinding("error", "bad", "An error needs attention"),
    deviceFinding("unknown", "unknown", ["cannot be read", "cannot be read"], "unread"),
    stageFinding("failed", "The last scan failed"),
    stageFinding("stale", "Scans are out of date"),
    stageFinding("unscanned", anyScanned ? "Not everything has been scanned" : "Nothing has been scanned yet"),
    deviceFinding("attention", "pending", ["has changes pending", "have changes pending"], "differences"),
    deviceFinding("attention", "waiting", ["waits for an earlier stage", "wait for an earlier stage"], "unread"),
    expired.length > 0 && finding("attention", "A hold has expired", brief(expired), "holds"),
    unusual.length > 0 && finding("attention", "Some devices differ from their peers", brief(unusual), "outliers"),
    noticeFinding("warning", "attention", "There is a warning"),
  ].filter(Boolean);
  const ordered = LEVELS.all.flatMap((level) => found.filter((item) => item.level === level.name));
  const known = ordered.length ? ordered : [allClear()];
  const past = known.map((item) => ({ ...item, title: `Back then: ${item.title}` }));
  if (connection.problem) return [finding("unknown", "The present state is unknown", connection.problem), ...past];
  if (isOldSnapshot()) {
    const title = `This snapshot is ${duration(now() - Date.parse(overview.generated))} old`;
    return [finding("unknown", title, "the cluster may have changed since"), ...past];
  }
  return known;
}

function drawVerdict() {
  const [first, ...others] = findings();
  const look = LEVELS.of(first.level);
  document.title = visible(`${look.sign} ${first.title} · ${clip(overview.site, 60)}`);
  // The style removes the green from results that may be out of date.
  const isOutOfTouch = connection.problem || isOldSnapshot();
  document.body.dataset.doubt = isOutOfTouch ? "all" : overview.stages.some(doubtAbout) ? "some" : "none";
  Object.assign(byId("verdict").dataset, { level: first.level, tone: look.tone });
  const title = (item) =>
    item.section ? el("a", { href: `#${item.section}`, "data-key": item.title }, item.title) : item.title;
  const line = (item) =>
    el("li", {}, sign(LEVELS.of(item.level)), el("span", {}, title(item), " ", quiet(item.detail)));
  draw("verdict", [first, others], () => [
    sign(look),
    el("div", { class: "headline", role: "status" }, el("h1", {}, title(first)), el("p", {}, first.detail)),
    others.length > 0 && el("ul", {}, others.map(line)),
  ]);
}

function drawNotices() {
  const tones = new Map([
    ["error", "red"],
    ["warning", "amber"],
  ]);
  draw("notices", overview.notices, () =>
    overview.notices.map(({ level, text }) =>
      el(
        "div",
        { class: "notice", "data-tone": tones.get(level) ?? "blue" },
        el("strong", {}, clip(level, 10)),
        el("div", {}, longText(text, 800)),
      ),
    ),
  );
}
