export type Method = (this: unknown, ...args: unknown[]) => unknown;

/** Gives `wrapper` the name, length and metadata by which Nest knows `method`. */
export function impersonate(wrapper: Method, method: Method): Method {
  Object.defineProperties(wrapper, {
    name: { value: method.name },
    length: { value: method.length },
  });
  for (const key of Reflect.getMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getMetadata(key, method), wrapper);
  }
  return wrapper;
}

const patches = new WeakSet<Method>();

/** Replaces a method of one of Nest's objects with `wrap(original)`, unless it is replaced already. */
export function patch(target: object, name: string, wrap: (original: Method) => Method): void {
  const original = Reflect.get(target, name) as Method;
  if (patches.has(original)) return;
  const patched = wrap(original);
  patches.add(patched);
  Reflect.set(target, name, patched);
}
