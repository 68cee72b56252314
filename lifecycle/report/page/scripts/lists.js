// The plain tables: targets that were not compared, holds, outliers, the history and the design review.

const OUTCOMES = looksOf([
  [null, "amber", "•", "still open"],
  ["resolved", "green", "✓", "resolved"],
  ["held", "blue", "=", "held"],
  ["ignored", "blank", "–", "ignored"],
  ["unmanaged", "blank", "–", "no longer managed"],
  ["pending", "blank", "+", "waits for an apply"],
]);

const VERDICTS = looksOf([
  ["finding", "red", "!", "finding"],
  ["waived", "blue", "=", "waived"],
  ["not_reviewed", "blank", "–", "not reviewed"],
  ["ok", "green", "✓", "in order"],
]);

const EXPIRED = { name: "expired", tone: "amber", sign: "!", label: "expired" };

// Without `whenEmpty`, a list that has no entries is hidden.
function drawList(id, { title, entries, columns, cellsOf, whenEmpty }) {
  const shown = narrowed(entries);
  draw(id, [shown, entries.length, isNarrowed(), view.limits.get(id)], () => {
    if (!entries.length && !whenEmpty) return null;
    const [first, more] = capped(id, shown, 15);
    const rows = first.map((entry) => row({}, ...cellsOf(entry)));
    const none = el("p", { class: "quiet" }, entries.length ? "None match." : whenEmpty);
    return [heading(title, shareOf(shown, entries)), rows.length ? table(id, columns, rows) : none, more];
  });
}

function episodeOutcome(episode) {
  const outcome = [badge(OUTCOMES.of(episode.outcome)), episode.ended && quiet(age(episode.ended))];
  return el("span", { class: "badges" }, outcome, episode.flapping && badge(FLAPPING));
}

function drawLists() {
  drawList("unread", {
    title: "Not compared",
    entries: overview.unread,
    columns: ["State", "Targets", "Stage", "Why"],
    cellsOf: (each) => [
      badge(STATES.of(each.status)),
      targetsText(each),
      clip(each.stage, 60),
      longText(each.reason ?? ""),
    ],
  });
  drawList("holds", {
    title: "Holds",
    entries: overview.holds.map((hold) => ({ ...hold, targets: [hold.target], folded: hold.target })),
    columns: ["Target", "Resource", "Why", "By", "Since", "Ends"],
    cellsOf: (hold) => [
      targetsText(hold),
      hold.path ? pathText(hold.path) : quiet("all of it"),
      longText(hold.reason),
      clip(hold.actor, 60),
      age(hold.since),
      hold.expired
        ? [badge(EXPIRED), " ", age(hold.until), quiet(", in force until released")]
        : hold.until
          ? deadline(hold.until)
          : quiet("when released"),
    ],
  });
  drawList("outliers", {
    title: "Unlike their peers",
    entries: overview.outliers,
    columns: ["Targets", "Resource", "Has", "Its peers have", "Peers"],
    cellsOf: (each) => [
      targetsText(each),
      pathText(each.path),
      valueCell(each.value, each.usual),
      each.usual === null ? quiet("no majority") : valueCell(each.usual, each.value),
      longText(each.peers),
    ],
  });
  drawList("history", {
    title: "History",
    entries: overview.history,
    whenEmpty: "Nothing has been recorded.",
    columns: ["First seen", "Targets", "Stage", "Resource", "Last seen", "Outcome"],
    cellsOf: (each) => [
      age(each.first_seen),
      targetsText(each),
      clip(each.stage, 60),
      each.path.length ? pathText(each.path) : quiet("could not be read"),
      age(each.last_seen),
      [episodeOutcome(each), each.repair && el("div", { class: "quiet small" }, longText(each.repair))],
    ],
  });
  drawList("review", {
    title: "Design review",
    entries: (overview.review ?? []).map((each) => ({
      ...each,
      targets: each.subjects.length ? each.subjects : [""],
      status: each.verdict,
      note: `${each.rule} ${each.summary}`,
    })),
    columns: ["Verdict", "Rule", "Of", "Arithmetic", "Remedy"],
    cellsOf: (each) => [
      badge(VERDICTS.of(each.verdict)),
      pathText([each.rule]),
      targetsText(each),
      [longText(each.summary), each.arithmetic.map((line) => el("div", { class: "quiet small" }, longText(line)))],
      longText(each.reason ? `Waived: ${each.reason}` : (each.remedy ?? "")),
    ],
  });
}
