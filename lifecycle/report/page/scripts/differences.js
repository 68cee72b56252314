// What differs from the source, each with its own history.

const CAUSES = new Map([
  ["drift", "changed from outside"],
  ["pending", "the source changed, and is not applied yet"],
  ["held", "left alone under a hold"],
  ["ignored", "ignored"],
]);

const valueText = (value) => (value === null ? "none" : typeof value === "string" ? value : JSON.stringify(value));

function valueCell(value, other) {
  // Quotes tell "1" from 1, and show a space or a newline at the end.
  const isAmbiguous =
    typeof value === "string" && (value === "" || value !== value.trim() || value === valueText(other));
  const text = isAmbiguous ? JSON.stringify(value) : valueText(value);
  if (/^sha256:[0-9a-f]{64}$/.test(text)) return el("code", { title: text }, `${text.slice(0, 19)}…`);
  return value === null ? quiet("none") : el("code", {}, longText(text));
}

function fieldLine({ field, desired, observed, serial }) {
  const line = (name, ...rest) =>
    el("div", { class: "field" }, el("span", { class: "quiet" }, longText(name)), el("span", {}, rest));
  const found = (content) => el("span", { class: "observed" }, content);
  const wanted = (content) => el("span", { class: "desired" }, content);
  if (field === null && observed === null) return line("resource", found("is missing"));
  if (field === null && desired === null) return line("resource", found("exists, and should not"));
  if (desired === true && observed === null) return line("missing", wanted(el("code", {}, longText(field))));
  if (desired === null && observed === true) return line("not declared", found(el("code", {}, longText(field))));
  return line(
    field ?? "resource",
    found(valueCell(observed, desired)),
    quiet(" expected "),
    wanted(valueCell(desired, observed)),
    serial && quiet(" · serial ", longText(serial)),
  );
}

const resourceKey = (entry) => JSON.stringify([entry.stage, entry.path]);

function ownHistory(key, difference, sameResource) {
  const targets = new Set(difference.targets);
  const episodes = sameResource.filter((episode) => episode.targets.some((name) => targets.has(name)));
  if (!episodes.length) return null;
  return disclosure(`history ${key}`, `History (${episodes.length})`, () => {
    const line = (episode) =>
      el(
        "li",
        { class: "line" },
        age(episode.first_seen),
        targetsText(episode),
        episodeOutcome(episode),
        episode.repair && quiet(longText(episode.repair)),
      );
    return el("ul", { class: "events" }, episodes.map(line));
  });
}

function differenceCard(difference, key, history) {
  const look = lookOfCause(difference.cause);
  const [fields, more] = capped(`fields ${key}`, difference.fields, 6);
  const flapping = difference.flapping.length > 0 && badge(FLAPPING, `flapping on ${brief(difference.flapping, 2)}`);
  const count = difference.targets.length > 1 && quiet(countOf(difference.targets.length, "target"));
  const since = difference.first_seen && [" · first seen ", age(difference.first_seen)];
  return el(
    "article",
    { class: "difference", "data-tone": look.tone, "data-cause": difference.cause },
    el(
      "div",
      { class: "heading" },
      el("div", { class: "line" }, badge(look), targetsText(difference), count, pathText(difference.path), flapping),
      quiet(clip(difference.stage, 60), " · ", longText(difference.note ?? CAUSES.get(difference.cause) ?? ""), since),
    ),
    el("div", { class: "fields" }, fields.map(fieldLine)),
    more,
    ownHistory(key, difference, history.get(resourceKey(difference)) ?? []),
  );
}

function drawDifferences() {
  const shown = narrowed(overview.differences);
  const { doubt } = document.body.dataset;
  draw(
    "differences",
    [
      shown,
      overview.differences.length,
      overview.history,
      isNarrowed(),
      doubt,
      overview.unread.length,
      [...view.limits],
    ],
    () => {
      const order = [...CAUSES.keys()];
      const worstFirst = [...shown].sort((a, b) => order.indexOf(a.cause) - order.indexOf(b.cause));
      const [differences, more] = capped("differences", worstFirst, 15);
      const history = groupBy(overview.history, resourceKey);
      // By the first target, so that a card keeps what is open while its values change or later targets join it.
      const keyOf = (group) => JSON.stringify([group.stage, group.path, group.cause, group.targets[0]]);
      const isComplete = doubt === "none" && !overview.unread.length;
      const none = overview.differences.length
        ? "None match."
        : isComplete
          ? "None."
          : "None known, but not everything has been read lately.";
      return [
        heading("Differences", shareOf(shown, overview.differences)),
        differences.map((group) => differenceCard(group, keyOf(group), history)),
        more,
        !shown.length && el("p", { class: "quiet" }, none),
      ];
    },
  );
}
