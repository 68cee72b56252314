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

function ageText(time) {
  const elapsed = now() - Date.parse(time);
  if (Math.abs(elapsed) < 2000) return "just now";
  return elapsed > 0 ? `${duration(elapsed)} ago` : `in ${duration(-elapsed)}`;
}

const exactTime = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;

function age(time) {
  if (Number.isNaN(Date.parse(time))) return quiet("never");
  return el("time", { datetime: time, title: exactTime(time) }, ageText(time));
}

function refreshAges() {
  for (const each of document.querySelectorAll("time")) {
    const text = ageText(each.dateTime);
    if (each.textContent !== text) each.textContent = text;
  }
}
