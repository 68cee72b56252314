// Draws the parts, and starts the page.

// The parts that can change with nothing but time.
function renderStanding() {
  drawConnection();
  drawVerdict();
  drawStages();
  drawDifferences();
  refreshAges();
}

function render() {
  draw("site", overview.site, () => clip(overview.site, 60));
  drawNotices();
  drawRacks();
  drawFabric();
  const matching = matchingDevices();
  markRacks(matching);
  markFabric(matching);
  drawRollout();
  drawLists();
  drawSelection();
  renderStanding();
}

function listen() {
  const filter = byId("filter");
  filter.addEventListener("input", () => {
    view.words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    render();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") clearNarrowing();
    if (event.key === "/" && event.target !== filter) {
      event.preventDefault();
      filter.focus();
    }
  });
}

try {
  takeOverview(parseOverview(byId("overview").textContent));
  render();
} catch (error) {
  byId("verdict").hidden = true;
  draw("banner", "broken", () => `This page could not be drawn, so it says nothing of the cluster: ${error.message}`);
  throw error;
}
listen();
setInterval(renderStanding, 1000);
if (overview.live) poll();
