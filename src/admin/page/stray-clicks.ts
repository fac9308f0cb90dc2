// The first click of a double click or tap often changes what lies under the pointer: a dialog
// opens, or a row goes. The second click would then press a button that the operator never saw.

const PAUSE_MS = 600;
const NEARBY_PIXELS = 30;

interface Click {
  readonly x: number;
  readonly y: number;
  readonly control: Element | null;
  /** Until this time, a click near this one is stray. */
  pauseUntil: number;
}

let last: Click | undefined;
let usesMouse = true;

function controlOf({ target }: MouseEvent): Element | null {
  return (target as Element).closest('button, label, input, select, summary');
}

function isStray(event: MouseEvent): boolean {
  const control = controlOf(event);
  // A click that the keyboard makes has a `detail` of 0.
  if (!last || !control || event.detail === 0) return false;
  // A second click on a field selects its text, and a click on a label is passed on to its field.
  if (!control.matches('button') && last.control?.contains(control)) return false;
  const distance = Math.hypot(event.clientX - last.x, event.clientY - last.y);
  return distance < NEARBY_PIXELS && (event.detail > 1 || performance.now() < last.pauseUntil);
}

function ignore(event: Event): void {
  event.preventDefault();
  event.stopPropagation();
}

/** A mouse counts its clicks in `detail`. Not every browser does so for taps, so they get a pause. */
function remember(event: MouseEvent): void {
  const pauseUntil = usesMouse ? 0 : performance.now() + PAUSE_MS;
  last = { x: event.clientX, y: event.clientY, control: controlOf(event), pauseUntil };
}

/** Ignores clicks near the last one for a moment, because its answer has only now changed the page. */
export function pauseClicks(): void {
  if (last) last.pauseUntil = performance.now() + PAUSE_MS;
}

/** Ignores the second click of every double click or tap. */
export function ignoreStrayClicks(): void {
  const first = { capture: true };
  addEventListener('pointerdown', (event) => (usesMouse = event.pointerType === 'mouse'), first);
  addEventListener('mousedown', (event) => isStray(event) && ignore(event), first);
  addEventListener(
    'click',
    (event) => {
      if (isStray(event)) ignore(event);
      else if (event.detail > 0) remember(event);
    },
    first,
  );
  // An operator who has typed in between means the next click.
  addEventListener('input', (event) => event instanceof InputEvent && (last = undefined), first);
  addEventListener('keydown', () => (last = undefined), first);
}
