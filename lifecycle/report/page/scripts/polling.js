// Keeps a served page up to date, and says so when it cannot.

const SCHEMA = 1;
const POLL_INTERVAL = 2000;
const POLL_TIMEOUT = 8000;

const connection = { problem: null, lastContact: new Date().toISOString(), etag: null, text: null };

function parseOverview(text) {
  // A limit such as kernel.shmmax has more digits than a number keeps, and the last ones may be the difference.
  const keepDigits = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? context.source : value;
  const parsed = JSON.parse(text, /[:,[]\s*-?\d{16}/.test(text) ? keepDigits : undefined);
  if (parsed.schema !== SCHEMA) throw new Error(`the data has schema ${parsed.schema}`);
  return parsed;
}

function overviewUrl() {
  const url = new URL("overview.json", location.href);
  // fetch refuses a URL with a login in it. The browser sends the one that it used for the page.
  url.username = url.password = "";
  return url;
}

// Returns what went wrong, or null.
async function fetchUpdate() {
  let response, text;
  try {
    const headers = connection.etag ? { "If-None-Match": connection.etag } : {};
    response = await fetch(overviewUrl(), { headers, cache: "no-store", signal: AbortSignal.timeout(POLL_TIMEOUT) });
    text = await response.text();
  } catch {
    return "the server does not answer";
  }
  if (response.status !== 200 && response.status !== 304) return `the server answers with status ${response.status}`;
  followServerClock(response.headers.get("Date"));
  if (response.status === 200 && text !== connection.text) {
    const lastGood = overview;
    try {
      takeOverview(parseOverview(text));
      render();
    } catch {
      takeOverview(lastGood);
      render();
      return "this page cannot read the server’s answer; reload it";
    }
    connection.text = text;
  }
  connection.etag = response.headers.get("ETag") ?? connection.etag;
  connection.lastContact = new Date(now()).toISOString();
  return null;
}

async function poll() {
  try {
    connection.problem = await fetchUpdate();
    renderStanding();
  } finally {
    setTimeout(poll, POLL_INTERVAL);
  }
}

function drawConnection() {
  const { problem, lastContact } = connection;
  draw(
    "banner",
    problem,
    () =>
      problem && [el("strong", {}, "Not live: "), `${problem}. Last contact was `, age(lastContact), ". Trying again."],
  );
  draw("freshness", [overview.live, problem, overview.generated], () => {
    if (!overview.live) return [`Snapshot of ${exactTime(overview.generated)}, `, age(overview.generated)];
    return badge(
      problem
        ? { name: "lost", tone: "red", sign: "!", label: "not live" }
        : { name: "live", tone: "blue", sign: "•", label: "live" },
    );
  });
}
