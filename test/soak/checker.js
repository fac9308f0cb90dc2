/**
 * Finds every span of one window in which a key was admitted more than `max` units.
 *
 * An admission is `{ key, askedAt, answeredAt, cost? }`, in milliseconds. Redis charged it at some moment
 * between those two, so it counts for a span only if both lie within: a report is never a false alarm.
 * Spans that overlap one of `excused`, each `{ from, to }`, are left out.
 */
export function findViolations(admissions, { max, windowMs }, excused = []) {
  const byKey = new Map();
  for (const admission of admissions.toSorted((a, b) => a.askedAt - b.askedAt)) {
    if (!byKey.has(admission.key)) byKey.set(admission.key, []);
    byKey.get(admission.key).push(admission);
  }
  const violations = [];
  let fullSpans = 0;
  for (const [key, list] of byKey) {
    for (const [first, { askedAt: from }] of list.entries()) {
      const end = from + windowMs;
      if (excused.some((span) => span.from < end && span.to >= from)) continue;
      let count = 0;
      for (let i = first; i < list.length && list[i].askedAt < end; i++) {
        if (list[i].answeredAt < end) count += list[i].cost ?? 1;
      }
      if (count === max) fullSpans++;
      if (count > max) violations.push({ key, from, count });
    }
  }
  return { violations, fullSpans };
}

/**
 * Finds every refusal that the admissions before it do not explain.
 *
 * All that may still have counted when a call was refused is added up, so a report is never a false
 * alarm. `lateMs` is how much longer than a window a unit may count, and `heldUnits` is what
 * processes may have taken ahead. Refusals within one of `excused` are left out.
 */
export function findUnderAdmissions(calls, { max, windowMs, lateMs, heldUnits = 0 }, excused = []) {
  const admitted = calls.filter(({ allowed }) => allowed);
  const isExcused = ({ askedAt, answeredAt }) =>
    excused.some(({ from, to }) => from <= answeredAt && askedAt <= to);
  const unexplained = [];
  const checked = new Set();
  for (const call of calls) {
    const { key, askedAt, answeredAt, cost = 1 } = call;
    const id = `${key} ${askedAt} ${answeredAt} ${cost}`;
    if (call.allowed || call.degraded || checked.has(id) || isExcused(call)) continue;
    checked.add(id);
    let count = 0;
    for (const each of admitted) {
      const counts = each.askedAt <= answeredAt && each.answeredAt + windowMs + lateMs >= askedAt;
      if (counts && each.key === key) count += each.cost ?? 1;
    }
    if (count + heldUnits + cost <= max) unexplained.push({ key, askedAt, count });
  }
  return { unexplained, checked: checked.size };
}

/**
 * Compares what Redis holds for a key with its calls, each `{ reserved, final }`. It returns what is
 * wrong, if anything. Where replies were lost, a call may be missing or may have kept its reserve.
 */
export function checkTotal(calls, used, { repliesWereLost }) {
  const sum = (read) => calls.reduce((total, call) => total + read(call), 0);
  const expected = sum(({ final }) => final);
  const most = repliesWereLost ? sum(({ reserved, final }) => Math.max(reserved, final)) : expected;
  if (used > most) return `charged twice: Redis holds ${used} units of at most ${most}`;
  if (used < expected && !repliesWereLost)
    return `forgotten: Redis holds ${used} units of ${expected}`;
}
