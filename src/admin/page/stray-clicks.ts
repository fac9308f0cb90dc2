// The first click of a double click or tap often changes what lies under the pointer: a dialog
// opens, or a row goes. The second click would then press a button that the operator never saw.

const PAUSE_MS = 600;
const NEARBY_PIXELS = 30;

let last: { x: number; y: number; at: number; control: Element | null } | undefined;

function controlOf({ target }: MouseEvent): Element | null {
  return (target as Element).closest('button, label, input, select, summary');
}

function isStray(event: MouseEvent): boolean {
  const control = controlOf(event);
  // A click that the keyboard makes has a `detail` of 0.
  if (!last || !control || event.detail === 0) return false;
  // A second click on the same field selects its text, which is harmless.
  if (control === last.control && !control.matches('button')) return false;
  // A click on a label is passed on to its field.
  if (last.control?.contains(control) && last.control.matches('label')) return false;
  const distance = Math.hypot(event.clientX - last.x, event.clientY - last.y);
  return distance < NEARBY_PIXELS && performance.now() - last.at < PAUSE_MS;
}

function ignore(event: Event): void {
  event.preventDefault();
  event.stopPropagation();
}

/** Starts the pause again, because the answer to the last click has only now changed the page. */
export function restartClickPause(): void {
  if (last) last.at = performance.now();
}

/** Ignores a click that comes just after another one, at the same spot. */
export function ignoreStrayClicks(): void {
  const first = { capture: true };
  addEventListener('mousedown', (event) => isStray(event) && ignore(event), first);
  addEventListener(
    'click',
    (event) => {
      if (isStray(event)) return ignore(event);
      if (event.detail === 0) return;
      const control = controlOf(event);
      last = { x: event.clientX, y: event.clientY, at: performance.now(), control };
    },
    first,
  );
  // An operator who has typed in between means the next click.
  addEventListener('input', (event) => event instanceof InputEvent && (last = undefined), first);
  addEventListener('change', ({ target }) => {
    if (target instanceof HTMLSelectElement) last = undefined;
  });
}
