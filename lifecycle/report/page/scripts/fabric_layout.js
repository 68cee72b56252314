// Where the fabric's boxes go: spines on top, and below them pods, which are leaves with the nodes that join them.

const MOST_NAMED_IN_A_ROW = 12;
const MOST_BUNDLES_IN_A_POD = 16;
const NAMED = { isNamed: true, leaf: [84, 28], below: [84, 28], gap: 10, podGap: 20, rows: 1, drop: 44 };
const COMPACT = { isNamed: false, leaf: [15, 15], below: [32, 20], gap: 2, podGap: 8, rows: 4, drop: 18 };

function neighboursOf(links) {
  const neighbours = new Map(overview.devices.map((device) => [device.name, new Set()]));
  for (const [leaf, peer] of links) {
    if (neighbours.has(leaf) && neighbours.has(peer)) {
      neighbours.get(leaf).add(peer);
      neighbours.get(peer).add(leaf);
    }
  }
  return neighbours;
}

function findPods(leaves, neighbours) {
  const isOf = (type) => (name) => devices.get(name).type === type;
  const placed = new Set();
  const pods = [];
  for (const leaf of leaves) {
    if (placed.has(leaf)) continue;
    const members = new Set([leaf]);
    for (const name of members) {
      placed.add(name);
      for (const peer of neighbours.get(name)) if (!isOf("spine")(peer)) members.add(peer);
    }
    const names = [...members].sort(byName);
    const nodes = names.filter(isOf("node"));
    const bundles = [...groupBy(nodes, (node) => JSON.stringify([...neighbours.get(node)].sort())).values()];
    pods.push({
      leaves: names.filter(isOf("leaf")),
      nodes,
      bundles: bundles.length > MOST_BUNDLES_IN_A_POD ? [nodes] : bundles,
    });
  }
  return pods;
}

function gridOf(groups, [width, height], gap, mostRows) {
  const columns = Math.ceil(groups.length / mostRows);
  const extent = (count, size) => Math.max(0, count * (size + gap) - gap);
  return {
    width: extent(columns, width),
    height: extent(columns && Math.ceil(groups.length / columns), height),
    place: (centre, top) =>
      groups.map((names, index) => ({
        names,
        width,
        height,
        x: centre - extent(columns, width) / 2 + (index % columns) * (width + gap),
        y: top + Math.floor(index / columns) * (height + gap),
      })),
  };
}

// A box stands for one device or for a bundle of nodes. Returns null if there are no switches.
function layOutFabric() {
  const namesOf = (type) =>
    overview.devices
      .filter((device) => device.type === type)
      .map((device) => device.name)
      .sort(byName);
  const [spines, leaves] = [namesOf("spine"), namesOf("leaf")];
  if (!spines.length && !leaves.length) return null;
  const neighbours = neighboursOf(overview.links);
  const pods = findPods(leaves, neighbours);
  const total = (measure) => pods.reduce((sum, pod) => sum + measure(pod), 0);
  const fits = (count) => count <= MOST_NAMED_IN_A_ROW;
  const style = [spines.length, leaves.length, total((pod) => pod.bundles.length)].every(fits) ? NAMED : COMPACT;
  const showsEachNode = style.isNamed && fits(total((pod) => pod.nodes.length));
  const alone = (names) => names.map((name) => [name]);
  for (const pod of pods) {
    pod.upper = gridOf(alone(pod.leaves), style.leaf, style.gap, style.rows);
    pod.lower = gridOf(showsEachNode ? alone(pod.nodes) : pod.bundles, style.below, style.gap, style.rows);
    pod.width = Math.max(pod.upper.width, pod.lower.width) + style.podGap;
  }

  const podsWidth = total((pod) => pod.width);
  const spineWidth = style.isNamed ? style.leaf[0] : spines.length <= 16 ? 74 : style.leaf[0];
  const spineGrid = gridOf(alone(spines), [spineWidth, style.isNamed ? 28 : 20], 6 + 8 * style.isNamed, 1);
  const width = Math.max(podsWidth, spineGrid.width + style.podGap);
  const leafTop = spines.length ? 4 + spineGrid.height + (style.isNamed ? style.drop : 64) : 4;
  const nodeTop = leafTop + Math.max(0, ...pods.map((pod) => pod.upper.height)) + style.drop;
  let left = (width - podsWidth) / 2;
  for (const pod of pods) {
    pod.centre = left + pod.width / 2;
    pod.leafBoxes = pod.upper.place(pod.centre, leafTop);
    pod.nodeBoxes = pod.lower.place(pod.centre, nodeTop);
    left += pod.width;
  }
  const rows = [
    spineGrid.place(width / 2, 4),
    pods.flatMap((pod) => pod.leafBoxes),
    pods.flatMap((pod) => pod.nodeBoxes),
  ];
  const boxes = rows.flat();
  const boxOf = new Map(boxes.flatMap((box) => box.names.map((name) => [name, box])));
  const height = Math.max(...boxes.map((box) => box.y + box.height)) + 4;
  return { isNamed: style.isNamed, width, height, rows, pods, leafTop, boxOf, neighbours };
}
