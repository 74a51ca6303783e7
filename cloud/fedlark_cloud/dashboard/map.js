// One round from above: the road, the base station, the UAV, and each node's route.

import { $, COLOURS, decibels, fill, h, own, quantity, say } from "./dom.js";

const MARGIN_PX = 34;
const GLIDE_MS = matchMedia("(prefers-reduced-motion: reduce)").matches ? 0 : 350;
const MOST_LABELS = 12;
const MOST_GLIDING = 500;
const canvas = $("map");
const pen = canvas.getContext("2d");
let scene = null;
let placed = [];
let frame = 0;
let chosenId = null;
let pointedId = null;

export function showMap(run, round) {
  if (scene?.runId !== run.id) chosenId = pointedId = null;
  const { radio } = run.config;
  const positions = Object.entries(round?.channel.position_m ?? {});
  const before = new Map(scene?.runId === run.id ? scene.nodes.map((node) => [node.id, node.at]) : []);
  const nodes = positions.map(([id, at]) => ({
    id,
    at,
    from: before.get(id) ?? at,
    route: own(round.dropped, id) != null ? "out" : (["direct", "relayed"][own(round.plan.x, id)] ?? "idle"),
  }));
  const uav = round?.plan.uav_m ?? radio.uav_position_m;
  const arms = radio.arm_bearings_deg.map((degrees) => {
    const angle = (degrees * Math.PI) / 180;
    return [Math.cos(angle), Math.sin(angle)].map(
      (unit, axis) => radio.junction_m[axis] + radio.arm_length_m * unit,
    );
  });
  // Traced vehicles drive other roads than the model's.
  const roads = nodes.every(({ at }) => arms.some((end) => isBetween(at, radio.junction_m, end))) ? arms : [];
  scene = {
    runId: run.id,
    round,
    radio,
    nodes,
    uav,
    roads,
    startedMs: nodes.length > MOST_GLIDING ? -Infinity : performance.now(),
  };
  const isBlind = round && !nodes.length;
  say(
    $("map-note"),
    isBlind ? "These nodes share no position. Their channels and routes are in the table below." : "",
  );
  showTip();
}

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const isBetween = (at, a, b) => distance(a, at) + distance(at, b) - distance(a, b) < 1;

function projection(width, height) {
  const places = [
    scene.radio.bs_position_m,
    scene.uav,
    ...scene.roads,
    ...scene.nodes.map((node) => node.at),
  ];
  const [x, y] = [0, 1].map((axis) => {
    const low = places.reduce((least, at) => Math.min(least, at[axis]), Infinity);
    const high = places.reduce((most, at) => Math.max(most, at[axis]), -Infinity);
    return { middle: (low + high) / 2, span: Math.max(high - low, 1) };
  });
  const scale = Math.min((width - 2 * MARGIN_PX) / x.span, (height - 2 * MARGIN_PX) / y.span);
  return {
    scale,
    project: (at) => [width / 2 + (at[0] - x.middle) * scale, height / 2 - (at[1] - y.middle) * scale],
  };
}

function paint() {
  cancelAnimationFrame(frame);
  const { clientWidth: width, clientHeight: height } = canvas;
  if (!scene || width <= 2 * MARGIN_PX) return;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, {
    lineCap: "round",
    lineJoin: "round",
    font: "11px system-ui, sans-serif",
    textAlign: "center",
  });
  const { scale, project } = projection(width, height);
  const glide = Math.min(1, (performance.now() - scene.startedMs + 1) / GLIDE_MS);
  const between = ({ from, at }) => [0, 1].map((axis) => from[axis] + (at[axis] - from[axis]) * glide);
  placed = scene.nodes.map((node) => ({ ...node, px: project(between(node)) }));
  const [station, uav] = [scene.radio.bs_position_m, scene.uav].map(project);
  paintGround(project, scale, station, width, height);
  paintLinks(station, uav);
  paintNodes([station, uav]);
  paintStation(station);
  paintUav(uav);
  const marked = placed.find(({ id }) => id === (pointedId ?? chosenId));
  pen.lineWidth = 2;
  if (marked) disc(marked.px, 11, "#fff", false);
  if (glide < 1) frame = requestAnimationFrame(paint);
}

function stroke(segments, colour, width, { alpha = 1, dashes = [], glow = 0 } = {}) {
  pen.save();
  Object.assign(pen, {
    strokeStyle: colour,
    lineWidth: width,
    globalAlpha: alpha,
    shadowColor: colour,
    shadowBlur: glow,
  });
  pen.setLineDash(dashes);
  pen.beginPath();
  for (const [start, ...rest] of segments) {
    pen.moveTo(...start);
    for (const point of rest) pen.lineTo(...point);
  }
  pen.stroke();
  pen.restore();
}

function disc([x, y], radius, style, isFilled = true) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fillStyle = pen.strokeStyle = style;
  isFilled ? pen.fill() : pen.stroke();
}

function label(text, [x, y], colour) {
  Object.assign(pen, { strokeStyle: "#0a1220", fillStyle: colour, lineWidth: 3 });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

function paintGround(project, scale, station, width, height) {
  const roughM = height / 5 / scale;
  const decade = 10 ** Math.floor(Math.log10(roughM));
  const stepM = decade * [5, 2, 1].find((factor) => factor * decade <= roughM * 1.001);
  for (let ring = 1; ring * stepM * scale < Math.hypot(width, height); ring++) {
    disc(station, ring * stepM * scale, "#60a5fa14", false);
  }
  const roads = scene.roads.map((end) => [project(scene.radio.junction_m), project(end)]);
  stroke(roads, "#1d2b45", 13);
  stroke(roads, "#41547a", 1, { dashes: [6, 8] });
  const [left, right, y] = [16, 16 + stepM * scale, height - 14];
  stroke(
    [
      [
        [left, y - 4],
        [left, y],
        [right, y],
        [right, y - 4],
      ],
    ],
    COLOURS.muted,
    1,
  );
  label(quantity(stepM, "m"), [(left + right) / 2, y - 6], COLOURS.muted);
}

function paintLinks(station, uav) {
  const to = (route, end) => placed.filter((node) => node.route === route).map((node) => [node.px, end]);
  const direct = to("direct", station);
  const relayed = to("relayed", uav);
  const alpha = Math.max(0.03, Math.min(0.5, 2 / Math.sqrt(direct.length)));
  for (const link of direct) stroke([link], COLOURS.teal, 1, { alpha });
  stroke(relayed, COLOURS.amber, 1.4, { alpha: 0.85, glow: 6 });
  if (relayed.length) stroke([[uav, station]], COLOURS.amber, 2.5, { dashes: [2, 7], glow: 10 });
}

function paintNodes(landmarks) {
  const radius = Math.max(1.6, Math.min(5, 30 / Math.sqrt(placed.length)));
  for (const [route, colour] of [
    ["idle", COLOURS.muted],
    ["direct", COLOURS.teal],
    ["out", COLOURS.rose],
    ["relayed", COLOURS.amber],
  ]) {
    const size = route === "out" || route === "relayed" ? Math.max(radius, 3.5) : radius;
    for (const { px } of placed.filter((node) => node.route === route)) {
      disc(px, size * 2.1, `${colour}26`);
      disc(px, size, colour);
    }
  }
  if (placed.length > MOST_LABELS) return;
  const taken = [];
  for (const { id, px } of placed) {
    const isNear = (places, dx, dy) =>
      places.some(([x, y]) => Math.abs(x - px[0]) < dx && Math.abs(y - px[1]) < dy);
    if (isNear(taken, 62, 18) || isNear(landmarks, 46, 34)) continue;
    taken.push(px);
    label(id.length > 12 ? `…${id.slice(-11)}` : id, [px[0], px[1] - 13], COLOURS.muted);
  }
}

function paintStation([x, y]) {
  disc([x, y], 15, "#60a5fa22");
  stroke(
    [
      [
        [x - 7, y + 16],
        [x, y],
        [x + 7, y + 16],
      ],
      [
        [x - 4, y + 10],
        [x + 4, y + 10],
      ],
    ],
    "#dbeafe",
    1.8,
  );
  disc([x, y], 3.2, "#dbeafe");
  label("base station", [x, y + 29], "#dbeafe");
}

function paintUav([x, y]) {
  disc([x, y], 15, "#0a122066");
  stroke(
    [
      [
        [x - 7, y - 7],
        [x + 7, y + 7],
      ],
      [
        [x + 7, y - 7],
        [x - 7, y + 7],
      ],
    ],
    "#fef3c7",
    2,
  );
  pen.lineWidth = 1.3;
  for (const [dx, dy] of [
    [-7, -7],
    [7, -7],
    [-7, 7],
    [7, 7],
  ])
    disc([x + dx, y + dy], 4, COLOURS.amber, false);
  label("UAV", [x, y - 20], "#fef3c7");
}

function describe(id) {
  const { plan, channel, dropped, method, round } = scene.round;
  const [station, uav] = [channel.gain_bs, channel.gain_uav].map((gains) => own(gains, id));
  const route = own(plan.x, id) ? "relayed" : "direct";
  const work = Object.hasOwn(dropped, id)
    ? `left out: ${dropped[id]}`
    : Object.hasOwn(plan.x, id)
      ? `${route}, ${quantity(plan.f[id], "Hz")}, ${quantity(plan.p[id], "W")}`
      : "not scheduled";
  const gains = `to station ${decibels(station) ?? "none"}, to UAV ${decibels(uav) ?? "none"}`;
  return [
    h("p", {}, h("b", {}, id), ` · ${method}, round ${round}`),
    h("p", {}, work),
    station != null && h("p", { className: "muted" }, gains),
  ];
}

function showTip() {
  const id = pointedId ?? chosenId;
  $("map-tip").hidden = id === null || !scene?.round;
  if (!$("map-tip").hidden) fill($("map-tip"), describe(id));
  paint();
}

/** The tip stays on this node from round to round. */
export function chooseNode(id) {
  [chosenId, pointedId] = [id, null];
  showTip();
}

function nodeAt({ offsetX, offsetY }, reachPx) {
  const away = (node) => distance(node.px, [offsetX, offsetY]);
  const nearer = (best, node) => (away(node) < (best ? away(best) : reachPx) ? node : best);
  return placed.reduce(nearer, null)?.id ?? null;
}

function pointAt(id) {
  if (id === pointedId) return;
  pointedId = id;
  showTip();
}

canvas.addEventListener("pointermove", (event) => pointAt(nodeAt(event, 18)));
canvas.addEventListener("pointerleave", () => pointAt(null));
canvas.addEventListener("click", (event) => chooseNode(nodeAt(event, 28)));
canvas.addEventListener("keydown", (event) => {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") chooseNode(null);
  if (!step || !placed.length) return;
  event.preventDefault();
  const index = placed.findIndex(({ id }) => id === chosenId);
  chooseNode(placed.at(index < 0 ? Math.min(step, 0) : (index + step) % placed.length).id);
});
new ResizeObserver(paint).observe(canvas);
