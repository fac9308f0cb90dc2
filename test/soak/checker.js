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
