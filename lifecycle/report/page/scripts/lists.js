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
    cellsOf: (row) => [
      badge(STATES.of(row.status)),
      targetsText(row),
      clip(row.stage, 60),
      longText(row.reason ?? ""),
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
    cellsOf: (outlier) => [
      targetsText(outlier),
      pathText(outlier.path),
      valueCell(outlier.value, outlier.usual),
      outlier.usual === null ? quiet("no majority") : valueCell(outlier.usual, outlier.value),
      longText(outlier.peers),
    ],
  });
  drawList("history", {
    title: "History",
    entries: overview.history,
    whenEmpty: "Nothing has been recorded.",
    columns: ["First seen", "Targets", "Stage", "Resource", "Last seen", "Outcome"],
    cellsOf: (episode) => [
      age(episode.first_seen),
      targetsText(episode),
      clip(episode.stage, 60),
      episode.path.length ? pathText(episode.path) : quiet("could not be read"),
      age(episode.last_seen),
      [episodeOutcome(episode), episode.repair && el("div", { class: "quiet small" }, longText(episode.repair))],
    ],
  });
  drawList("review", {
    title: "Design review",
    entries: (overview.review ?? []).map((judgement) => ({
      ...judgement,
      targets: judgement.subjects.length ? judgement.subjects : [""],
      status: judgement.verdict,
      note: `${judgement.rule} ${judgement.summary}`,
    })),
    columns: ["Verdict", "Rule", "Of", "Arithmetic", "Remedy"],
    cellsOf: (judgement) => [
      badge(VERDICTS.of(judgement.verdict)),
      pathText([judgement.rule]),
      targetsText(judgement),
      [longText(judgement.summary), judgement.arithmetic.map((line) => el("div", { class: "quiet small" }, longText(line)))],
      longText(judgement.reason ? `Waived: ${judgement.reason}` : (judgement.remedy ?? "")),
    ],
  });
}
