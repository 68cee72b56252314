// Every device as a cell in its rack.

const MOST_NAMED_CELLS = 48;
const LARGEST_RACK_CARD = 64;

function deviceCell(device, isNamed) {
  const look = STATES.of(device.state);
  const description = describeDevice(device);
  const attributes = {
    class: device.type === "node" ? "cell" : "cell switch",
    tabindex: -1,
    title: description,
    "aria-label": description,
    "data-cell": true,
    "data-key": device.name,
    "data-device": device.name,
    "data-state": device.state,
    "data-tone": look.tone,
    click: () => toggleSelection([device.name]),
  };
  return el("button", attributes, isNamed ? [sign(look), el("span", {}, clip(device.name, 60))] : look.sign);
}

function rackCard(rack, members, isNamed) {
  const name = rack === null ? "No rack" : clip(rack, 60);
  const worst = worstOf(members.map((device) => device.state));
  const cells = el(
    "div",
    { class: "cells" },
    members.map((device) => deviceCell(device, isNamed)),
  );
  cells.style.setProperty("--columns", Math.min(members.length, 8));
  const attributes = {
    class: members.length > LARGEST_RACK_CARD ? "rack wide" : "rack",
    role: "group",
    "aria-label": name,
    "data-group": true,
    "data-worst": worst.name,
  };
  return el("div", attributes, el("div", { class: "rack-name", title: name }, name), cells);
}

function drawRacks() {
  draw("racks", overview.devices, () => {
    // A switch without a rack has its place in the fabric.
    const shown = overview.devices.filter((device) => device.type === "node" || device.rack !== null);
    if (!shown.length) return null;
    const isNamed = shown.length <= MOST_NAMED_CELLS;
    const byRack = groupBy(shown, (device) => device.rack);
    const racks = [...byRack.keys()].sort((a, b) => (a === null) - (b === null) || byName(a, b));
    const cards = racks.map((rack) => rackCard(rack, byRack.get(rack), isNamed));
    return [
      heading(racks[0] === null ? "Nodes" : "Racks", tallyDevices(shown)),
      withArrowKeys(el("div", { class: isNamed ? "racks named" : "racks compact" }, cards)),
    ];
  });
}

// Choosing and filtering only touch attributes, so typing stays quick among a thousand cells.
function markRacks(matching) {
  const selected = new Set(view.selected);
  for (const cell of byId("racks").querySelectorAll("[data-device]")) {
    cell.setAttribute("aria-pressed", selected.has(cell.dataset.device));
    cell.classList.toggle("dim", !matching.has(cell.dataset.device));
  }
}
