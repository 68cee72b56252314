// The table of stages: who owns each, how it stands, and when it was last read.

const DOUBTS = looksOf([
  ["failed", "violet", "?", "scan failed"],
  ["stale", "violet", "?", "out of date"],
]);

function stageRow(stage) {
  const doubt = doubtAbout(stage);
  const name = [el("strong", {}, clip(stage.stage, 60)), stage.mode === "observe" && quiet(" observed only")];
  const small = (...children) => el("div", { class: "quiet small" }, children);
  const isUsed = stage.mode !== "unused";
  const standing = [
    stage.scanned || stage.counts.unscanned
      ? tally(STATES, (state) => stage.counts[state])
      : badge(STATES.of("unscanned")),
    stage.error && el("div", { class: "error" }, longText(stage.error)),
  ];
  const scans = [
    age(stage.scanned),
    stage.seconds !== null && quiet(`, took ${stage.seconds.toFixed(1)} s`),
    doubt && doubt !== "unscanned" && [" ", badge(DOUBTS.of(doubt))],
    stage.last_good !== stage.scanned && small("last good ", age(stage.last_good)),
    (stage.schedule || stage.next_scan) &&
      small(
        stage.schedule && clip(stage.schedule, 60),
        stage.schedule && stage.next_scan && " · ",
        stage.next_scan && ["due ", deadline(stage.next_scan)],
      ),
  ];
  return row(
    { "data-stage": stage.stage, "data-doubt": doubt, class: !isUsed && "quiet" },
    [name, small(longText(stage.summary))],
    [clip(stage.owner, 60), small(el("code", {}, clip(stage.source, 60)))],
    isUsed ? standing : "not in use",
    isUsed && scans,
    quiet(longText(stage.way_back)),
  );
}

function drawStages() {
  draw("stages", [overview.stages, overview.stages.map(doubtAbout)], () => [
    heading("Stages"),
    table("stages", ["Stage", "Owner", "Targets", "Last scan", "Way back"], overview.stages.map(stageRow)),
  ]);
}
