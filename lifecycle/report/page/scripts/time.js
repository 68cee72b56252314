// Times, shown as ages that keep counting.

const MINUTE = 60 * 1000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

let clockOffset = 0;
const now = () => Date.now() + clockOffset;

// Whether a scan is overdue must not depend on the reader's clock being right.
function followServerClock(dateHeader) {
  const offset = Date.parse(dateHeader) - Date.now();
  clockOffset = Math.abs(offset) > 5000 ? offset : 0;
}

function duration(milliseconds) {
  if (milliseconds < MINUTE) return `${Math.floor(milliseconds / 1000)} s`;
  if (milliseconds < HOUR) return `${Math.floor(milliseconds / MINUTE)} min`;
  if (milliseconds < 2 * DAY) return `${Math.floor(milliseconds / HOUR)} h`;
  return `${Math.floor(milliseconds / DAY)} days`;
}

// After a clock has been set back, a past event can have a time in the future.
function ageText(time, isDeadline) {
  const elapsed = now() - Date.parse(time);
  if ((isDeadline ? Math.abs(elapsed) : elapsed) < 2000) return "just now";
  return elapsed > 0 ? `${duration(elapsed)} ago` : `in ${duration(-elapsed)}`;
}

const exactTime = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;

function age(time, isDeadline = false) {
  if (Number.isNaN(Date.parse(time))) return quiet("never");
  const attributes = { datetime: time, title: exactTime(time), "data-deadline": String(isDeadline) };
  return el("time", attributes, ageText(time, isDeadline));
}

const deadline = (time) => age(time, true);

function refreshAges() {
  for (const element of document.querySelectorAll("time")) {
    const text = ageText(element.dateTime, element.dataset.deadline === "true");
    if (element.textContent !== text) element.textContent = text;
  }
}
