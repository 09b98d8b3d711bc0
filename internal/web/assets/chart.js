const margin = { left: 48, right: 4, top: 8, bottom: 20 };

function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

// The next round number whose half is round too.
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return ([1, 2, 3, 4, 6, 8].find((step) => step * power >= n) ?? 10) * power;
}

// Draws the points' first key as a filled curve and any second as a plain one. The axis reaches at least `least`.
export function draw(plot, points, { keys, label, least, title }) {
  const { clientWidth: width, clientHeight: height } = plot;
  const [start, end] = [points[0].time, points.at(-1).time];
  const top = roundUp(Math.max(least, ...points.flatMap((point) => keys.map((key) => point[key] ?? 0))));
  const x = (time) => margin.left + ((time - start) / (end - start)) * (width - margin.left - margin.right);
  const y = (value) => margin.top + (1 - value / top) * (height - margin.top - margin.bottom);

  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title });
  for (const value of [0, top / 2, top]) {
    svg.append(
      shape("line", { x1: x(start), x2: x(end), y1: y(value), y2: y(value) }),
      shape("text", { x: margin.left - 7, y: y(value) + 4, "text-anchor": "end" }, value ? label(value) : "0"),
    );
  }
  svg.append(
    shape("text", { x: x(start), y: height - 3 }, `${Math.round((end - start) / 60)} min ago`),
    shape("text", { x: x(end), y: height - 3, "text-anchor": "end" }, "now"),
  );
  keys.forEach((key, index) => {
    const known = points.filter((point) => point[key] !== null);
    if (known.length === 0) return;
    const curve = "M" + known.map((point) => `${x(point.time).toFixed(1)} ${y(point[key]).toFixed(1)}`).join("L") + "h0";
    if (index === 0) svg.append(shape("path", { class: "area", d: `${curve}V${y(0)}H${x(known[0].time)}Z` }));
    svg.append(shape("path", { class: index === 0 ? "curve" : "curve second", d: curve }));
  });
  plot.replaceChildren(svg);
}
