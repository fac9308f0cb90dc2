// Turns the rounds of a workload into its lines of the report.

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1] ?? NaN;

/** `of` compares one round of a contender with the same round of the rival and the baseline. */
const METRICS = {
  rate: { label: 'calls a second', of: (own, rival) => own.rate / rival.rate },
  unwaited: { label: 'share of calls without a round trip', of: (own) => own.unwaited },
  timeOfCall: { label: 'time of a call', isCost: true, of: (own, rival) => rival.rate / own.rate },
  scriptTime: {
    label: "Redis's time in the script",
    isCost: true,
    of: (own, rival) => own.scriptUs / rival.scriptUs,
  },
  serverCpu: {
    label: 'server CPU',
    isCost: true,
    of: (own, rival) => own.processUs / rival.processUs,
  },
  addedCpu: {
    label: 'server CPU added',
    isCost: true,
    of: (own, rival, base) => (own.processUs - base.processUs) / (rival.processUs - base.processUs),
  },
};

const COLUMNS = [
  ['k/s', 1, ({ rate }) => rate / 1000],
  ['ms p50', 2, ({ p50Ms }) => p50Ms],
  ['ms p99', 2, ({ p99Ms }) => p99Ms],
  ['µs Node', 2, ({ processUs }) => processUs],
  ['µs Redis', 1, ({ redisUs }) => redisUs],
  ['µs script', 1, ({ scriptUs }) => scriptUs],
  ['MB', 0, ({ heapMb }) => heapMb],
];

/** A round counts only if the store answered and the admitted count is right. */
function figureOf({ rounds }, read) {
  return median(rounds.filter(({ valid }) => valid).map(read));
}

/** The median of the per-round ratios, which cancels the drift of the machine. */
function compare(metric, ...players) {
  const rounds = players[0].rounds.map((_, i) => players.map((player) => player.rounds[i]));
  const valid = rounds.filter((each) => each.every((round) => round.valid));
  return valid.length > rounds.length / 2 ? median(valid.map((each) => metric.of(...each))) : NaN;
}

function verdictOf({ isCost }, figure, { must, aim }) {
  const reaches = (target) => (isCost ? figure <= target : figure >= target);
  if (must === undefined) return '';
  return reaches(aim)
    ? `reaches the aim of ${aim}`
    : `${reaches(must) ? 'reaches' : 'MISSES'} ${must}`;
}

export function report(workload, players, showAll) {
  const metric = METRICS[workload.metric];
  const byCpu = workload.metric.endsWith('Cpu');
  const merit = (player) =>
    figureOf(player, (round) => (byCpu ? 1 / round.processUs : round.rate)) || 0;
  const best = players
    .filter(({ name }) => name in workload.rivals)
    .reduce((a, b) => (merit(b) > merit(a) ? b : a));
  const baseline = players.filter(({ name }) => name === 'baseline');
  console.log(`\n${workload.name}: ${metric.label}, against ${best.name}`);
  for (const player of players) {
    if (player.name in workload.rivals && player !== best && !showAll) continue;
    const figure = compare(metric, player, best, ...baseline);
    const columns = COLUMNS.flatMap(([unit, digits, read]) => {
      const value = figureOf(player, read);
      return Number.isFinite(value) && value > 0
        ? `${value.toFixed(digits).padStart(7)} ${unit}`
        : [];
    });
    const verdict =
      player.name in workload.ours
        ? verdictOf(metric, figure, { ...workload, ...player.settings })
        : '';
    console.log(
      `  ${player.name.padEnd(33)}${figure.toFixed(2).padStart(6)} ${columns.join('')}  ${verdict}`,
    );
  }
}
