// The app's clock. A browser's own may be wrong, so every countdown runs from the latest answer.

let offsetMs = Date.now() - performance.now();

export function setClock(appTime: number): void {
  offsetMs = appTime - performance.now();
}

export function now(): number {
  return performance.now() + offsetMs;
}
