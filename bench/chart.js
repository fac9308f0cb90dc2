const [LEFT, UNIT, ROW, TOP] = [240, 100, 24, 34];

/** An SVG with a bar for each ratio and a tick for its target. */
export function drawChart(bars) {
  const x = (times) => Math.round(LEFT + times * UNIT);
  const width = x(Math.max(...bars.flatMap(({ times, target }) => [times, target]))) + 60;
  const height = TOP + bars.length * ROW + 10;
  const rows = bars.map(({ label, times, target }, i) => {
    const y = TOP + i * ROW;
    const fill = times >= target ? '#1a7f37' : '#d4a72c';
    return (
      `<text x="${LEFT - 8}" y="${y + 13}" text-anchor="end">${label}</text>` +
      `<rect x="${LEFT}" y="${y + 2}" width="${x(times) - LEFT}" height="14" fill="${fill}"/>` +
      `<path d="M${x(target)} ${y - 1}v20" stroke="#1f2328" stroke-width="2"/>` +
      `<text x="${x(Math.max(times, target)) + 6}" y="${y + 13}">${times.toFixed(2)}x</text>`
    );
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="12">`,
    `<rect width="${width}" height="${height}" rx="6" fill="#fff"/>`,
    `<text x="${LEFT}" y="20">Rate as a multiple of the baseline. The tick is the target.</text>`,
    `<path d="M${x(1)} ${TOP - 4}V${height - 6}" stroke="#d0d7de"/>`,
    ...rows,
    '</svg>\n',
  ].join('\n');
}
