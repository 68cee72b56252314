// A run's waves, with each target's progress, the gates and the approvals.

const FIRST_WAVES = 8;

const RUN_STATES = looksOf([
  ["running", "blue", "▸", "running"],
  ["paused", "amber", "II", "paused"],
  ["applied", "green", "✓", "applied"],
  ["stopped", "red", "!", "stopped"],
  ["rolling_back", "red", "↶", "rolling back"],
  ["rolled_back", "slate", "↶", "rolled back"],
  ["partly_rolled_back", "red", "!", "partly rolled back"],
  ["stuck", "red", "!", "stuck"],
  ["interrupted", "red", "!", "interrupted"],
  ["abandoned", "slate", "–", "abandoned"],
]);

const WAVE_STATES = looksOf([
  ["failed", "red", "!", "failed"],
  ["rolling_back", "amber", "↶", "rolling back"],
  ["awaiting_approval", "amber", "II", "needs approval"],
  ["running", "blue", "▸", "running"],
  ["incomplete", "amber", "…", "incomplete"],
  ["done", "green", "✓", "done"],
  ["rolled_back", "slate", "↶", "rolled back"],
  ["to_come", "blank", "·", "to come"],
  ["untouched", "blank", "–", "not begun"],
]);

const PROGRESS = looksOf([
  ["done", "green", "✓", "done"],
  ["changed", "blue", "✓", "changed, wave not passed yet"],
  ["changing", "blue", "▸", "changing"],
  ["draining", "amber", "↓", "draining"],
  ["preparing", "slate", "…", "preparing"],
  ["deferred", "amber", "II", "deferred"],
  ["tolerated", "red", "!", "failed, tolerated"],
  ["half_made", "red", "!", "half made"],
  ["not_restored", "red", "!", "not restored"],
  ["to_restore", "amber", "↶", "to restore"],
  ["restoring", "blue", "↶", "restoring"],
  ["restored", "slate", "↶", "restored"],
  ["held", "blue", "=", "held"],
  ["to_come", "blank", "·", "to come"],
  ["untouched", "blank", "–", "untouched"],
]);

const GATE_RESULTS = looksOf([
  ["passed", "green", "✓", "passed"],
  ["failed", "red", "!", "failed"],
]);

function waveInHand(run) {
  for (const state of ["failed", "rolling_back", "awaiting_approval", "running", "to_come", "incomplete"]) {
    const wave = run.waves.find((candidate) => candidate.state === state);
    if (wave) return wave;
  }
  return null;
}

function wavePosition(run) {
  const wave = waveInHand(run);
  return wave && `wave ${wave.number} of ${run.waves.length}`;
}

function progressCounter(waves) {
  const byState = groupBy(
    waves.flatMap((wave) => wave.progress),
    (group) => group.state,
  );
  return (state) => (byState.get(state) ?? []).reduce((sum, group) => sum + group.targets.length, 0);
}

function progressBar(countIn) {
  const parts = PROGRESS.all
    .filter((look) => countIn(look.name))
    .map((look) => {
      const part = el("span", { "data-tone": look.tone, title: `${countIn(look.name)} ${look.label}` });
      part.style.flexGrow = countIn(look.name);
      return part;
    });
  return el("div", { class: "progress", "aria-hidden": "true" }, parts);
}

function waveGates(key, wave) {
  const byGate = groupBy(
    wave.gates.filter((gate) => gate.name),
    (gate) => gate.name,
  );
  // A later batch that passes does not make up for one that failed.
  const badges = [...byGate].flatMap(([name, notes]) =>
    unique(notes.map((note) => note.result)).map((result) =>
      badge(GATE_RESULTS.of(result), `${clip(name, 40)} ${result}`),
    ),
  );
  const notes = () =>
    el(
      "ul",
      { class: "events" },
      wave.gates.map((gate) => el("li", {}, longText(gate.text), " ", quiet(age(gate.at)))),
    );
  return [
    wave.gates.length > 0 && disclosure(key, badges.length ? el("span", { class: "badges" }, badges) : "notes", notes),
    wave.approved &&
      el("div", { class: "quiet" }, `approved by ${clip(wave.approved.actor, 60)} `, age(wave.approved.at)),
    !wave.approved && wave.needs_approval && el("div", { class: "quiet" }, "then pauses for approval"),
  ];
}

function waveRow(run, wave) {
  const [groups, more] = capped(`wave ${run.id} ${wave.number}`, wave.progress, 6);
  const line = (group) =>
    el(
      "div",
      { class: "line" },
      badge(PROGRESS.of(group.state)),
      targetsText(group),
      group.note && quiet(longText(group.note)),
    );
  return row(
    { "data-wave": wave.number, "data-state": wave.state },
    [el("strong", {}, wave.number), quiet(` · ${clip(wave.role, 30)}`)],
    badge(WAVE_STATES.of(wave.state)),
    [brief(wave.stages, 6), quiet(` · ${wave.disruption === "harmless" ? "no drain" : clip(wave.disruption, 30)}`)],
    [groups.map(line), more],
    waveGates(`gates ${run.id} ${wave.number}`, wave),
  );
}

// Of many waves, those that went wrong and those around the present one are shown first.
function wavesToShow(run) {
  const present = waveInHand(run)?.number ?? run.waves.length;
  const distance = (wave) => (["failed", "incomplete"].includes(wave.state) ? 0.5 : Math.abs(wave.number - present));
  const [waves, more] = capped(
    `waves ${run.id}`,
    [...run.waves].sort((a, b) => distance(a) - distance(b)),
    FIRST_WAVES,
  );
  return [waves.sort((a, b) => a.number - b.number), more];
}

function drawRollout() {
  const run = overview.rollout;
  draw("rollout", [run, [...view.limits]], () => {
    if (!run) return null;
    byId("rollout").dataset.status = run.status;
    const countIn = progressCounter(run.waves);
    const [waves, more] = wavesToShow(run);
    const times = [
      `by ${clip(run.actor, 60)}, started `,
      age(run.started),
      run.ended && !run.unfinished && [", ended ", age(run.ended)],
    ];
    const fact = (name, text) =>
      text ? el("p", { class: "fact" }, el("strong", {}, `${name} `), longText(text, 600)) : null;
    return [
      heading(
        [`${run.unfinished ? "Rollout" : "Last rollout"}: run ${run.id} `, badge(RUN_STATES.of(run.status))],
        times,
      ),
      fact("Waits for", run.waits_for),
      run.status !== "paused" && fact("Message", run.message),
      run.ways_on &&
        el(
          "p",
          { class: "fact quiet" },
          run.ways_on.split("`").map((text, index) => (index % 2 ? el("code", {}, text) : text)),
        ),
      fact("Drained by this run", run.drained),
      fact("Left out", run.left_out),
      run.waves.length > 0 && [
        progressBar(countIn),
        el(
          "div",
          { class: "heading" },
          tally(PROGRESS, countIn),
          quiet(run.gates.length ? `Gates: ${brief(run.gates, 12)}` : "Only the stages’ own gates"),
        ),
        table(
          "waves",
          ["Wave", "State", "Stages", "Targets", "Gates"],
          waves.map((wave) => waveRow(run, wave)),
        ),
        more,
      ],
    ];
  });
}
