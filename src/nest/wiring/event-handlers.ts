import { inspect } from 'node:util';
import { patternsOf } from '../internals/handler-metadata.js';
import type { Site } from '../rules/site.js';
import { nameSharedHandler } from '../transports/brokers/shared-patterns.js';
import { installEntry } from './handler-entry.js';

/** As in Nest, the order of an object's keys does not matter. */
function routeOf(pattern: unknown): string {
  return typeof pattern === 'string' ? pattern : inspect(pattern, { sorted: true, depth: null });
}

/**
 * Finds the event handlers of an app that share a pattern. Each gets an entry, with or without rules
 * of its own, which skips it when an event comes back for another.
 */
export class EventHandlers {
  private readonly byRoute = new Map<string, Set<Site>>();
  private readonly shared = new Set<Site>();

  add(sites: readonly Site[]): void {
    for (const site of sites) {
      if (!site.transport.isEventHandler?.(site.method)) continue;
      for (const pattern of patternsOf(site.method)) {
        const handlers = this.byRoute.getOrInsert(routeOf(pattern), new Set()).add(site);
        if (handlers.size > 1) handlers.forEach((handler) => this.share(handler));
      }
    }
  }

  private share(site: Site): void {
    if (this.shared.has(site)) return;
    // Two modules may each have a controller of the same name.
    const namesakes = [...this.shared].filter(({ label }) => label === site.label).length;
    const name = namesakes === 0 ? site.label : `${site.label} ${namesakes + 1}`;
    this.shared.add(site);
    nameSharedHandler(site.type, site.name, name);
    installEntry(site);
  }
}
