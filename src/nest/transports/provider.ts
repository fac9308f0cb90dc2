import type { Transport } from './transport.js';

const nothing = (): undefined => undefined;

/** A call to a provider's method has arguments, but no request and no connection. */
export const provider: Transport = {
  kind: 'provider',
  title: 'a provider method, which has no request',
  parts: [],
  takesGlobalRules: false,
  needsOwnEnhancers: false,
  handles: () => true,
  hasEnhancers: () => false,
  keep: nothing,
  callOf: nothing,
  request: nothing,
  read: nothing,
  response: nothing,
  hangUpSignal: nothing,
  refuse(exception) {
    throw exception;
  },
};
