// The fabric as SVG. Its lines are the declared cables; only the boxes have a state.

const CHARACTER_WIDTH = 7;
let fabric = null;

const topOf = (box) => [box.x + box.width / 2, box.y];
const bottomOf = (box) => [box.x + box.width / 2, box.y + box.height];
const segment = (from, to) => `M${from}L${to}`;

// One segment for each pair of boxes, however many cables join them.
function cablesOf(names) {
  const segments = new Set();
  for (const name of names) {
    for (const peer of fabric.neighbours.get(name)) {
      const ends = [fabric.boxOf.get(name), fabric.boxOf.get(peer)];
      if (!ends.every(Boolean)) continue;
      const [upper, lower] = ends.sort((a, b) => a.y - b.y);
      segments.add(segment(bottomOf(upper), topOf(lower)));
    }
  }
  return [...segments].join("");
}

// At scale, all of a pod's cables to one spine are one line.
function trunks() {
  const lines = fabric.pods.flatMap((pod) => {
    const peers = unique(pod.leaves.flatMap((leaf) => [...fabric.neighbours.get(leaf)]));
    const spines = peers.filter((name) => devices.get(name).type === "spine");
    return [
      spines.map((name) => segment(bottomOf(fabric.boxOf.get(name)), [pod.centre, fabric.leafTop - 2])),
      pod.nodeBoxes.map((box) => segment([pod.centre, fabric.leafTop + pod.upper.height], topOf(box))),
    ];
  });
  return lines.flat().join("");
}

function boxLabel(box, look) {
  const room = Math.floor(box.width / CHARACTER_WIDTH) - 2;
  if (box.names.length > 1) {
    const count = box.names.filter((name) => devices.get(name).state === look.name).length;
    return fabric.isNamed ? `${look.sign} ${count} of ${box.names.length}` : `${look.sign}${count}`;
  }
  const [name] = box.names;
  // Names tend to differ at their ends.
  return room < 5 ? look.sign : `${look.sign} ${name.length > room ? `…${name.slice(1 - room)}` : name}`;
}

function fabricBox(box) {
  const members = box.names.map((name) => devices.get(name));
  const look = worstOf(members.map((device) => device.state));
  const states = [...groupBy(members, (device) => device.state)].map(
    ([state, same]) => `${STATES.of(state).label}: ${brief(same.map((device) => device.name))}`,
  );
  const isBundle = members.length > 1;
  const description = isBundle ? [countOf(members.length, "node"), ...states].join("\n") : describeDevice(members[0]);
  const attributes = {
    class: "box",
    role: "button",
    tabindex: -1,
    "data-cell": true,
    "data-key": box.names[0],
    "data-device": !isBundle && box.names[0],
    "data-bundle": isBundle && members.length,
    "data-state": look.name,
    "data-tone": look.tone,
    click: () => toggleSelection(box.names),
  };
  const { x, y, width, height } = box;
  const text = boxLabel(box, look);
  // Fonts differ, so a label that may not fit is squeezed into its box.
  const fit = text.length * CHARACTER_WIDTH > width - 8 && text.length > 4 ? { textLength: width - 8 } : {};
  const label = svg("text", { x: x + width / 2, y: y + height / 2, lengthAdjust: "spacingAndGlyphs", ...fit }, text);
  const outline = svg("rect", { x, y, width, height, rx: fabric.isNamed ? 6 : 3 });
  box.element = svg("g", attributes, svg("title", {}, description), outline, label);
  return box.element;
}

function drawFabric() {
  draw("fabric", [overview.devices, overview.links], () => {
    fabric = layOutFabric();
    if (!fabric) return null;
    const picture = svg(
      "svg",
      {
        viewBox: `0 0 ${fabric.width} ${fabric.height}`,
        class: fabric.isNamed ? "named" : "compact",
        role: "group",
        "aria-label": "Fabric",
      },
      svg("path", { class: "links", d: fabric.isNamed ? cablesOf(fabric.boxOf.keys()) : trunks() }),
      svg("path", { class: "links chosen" }),
      fabric.rows
        .filter((boxes) => boxes.length)
        .map((boxes) => svg("g", { "data-group": true }, boxes.map(fabricBox))),
    );
    // Smaller than this it could not be read, so it scrolls instead.
    picture.style.minWidth = `${fabric.width * 0.7}px`;
    picture.style.maxWidth = `${fabric.width * 1.15}px`;
    const hasBundles = fabric.rows[2].some((box) => box.names.length > 1);
    const legend = `Spines, leaves and nodes; ${countOf(overview.links.length, "declared link")}.`;
    const bundling = " Nodes behind the same leaves are one box, which shows their worst state and how many have it.";
    return [
      heading("Fabric", tallyDevices(overview.devices.filter((device) => device.type !== "node"))),
      withArrowKeys(el("div", { class: "scroller", "data-key": "picture" }, picture)),
      el("p", { class: "caption" }, legend, hasBundles && bundling),
    ];
  });
  const areBothSmall = fabric !== null && fabric.width < 700 && byId("racks").querySelector(".named") !== null;
  byId("map").classList.toggle("side-by-side", areBothSmall);
}

function markFabric(matching) {
  if (!fabric) return;
  const selected = new Set(view.selected);
  const peers = new Set(view.selected.flatMap((name) => [...fabric.neighbours.get(name)]));
  for (const { names, element } of fabric.rows.flat()) {
    element.setAttribute(
      "aria-pressed",
      names.some((name) => selected.has(name)),
    );
    element.classList.toggle(
      "peer",
      names.some((name) => peers.has(name)),
    );
    element.classList.toggle("dim", !names.some((name) => matching.has(name)));
  }
  byId("fabric").querySelector(".chosen").setAttribute("d", cablesOf(view.selected));
}
