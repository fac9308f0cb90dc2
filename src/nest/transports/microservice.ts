import type { Socket } from 'node:net';
import type { ArgumentsHost } from '@nestjs/common';
import { throwError } from 'rxjs';
import {
  isEventHandler,
  isGrpcMethod,
  isMessageHandler,
  parametersFor,
  patternOf,
} from '../internals/handler-metadata.js';
import { isEvent } from './brokers/refused-message.js';
import { signalOf } from './hang-up.js';
import { keptInArguments, type Transport } from './transport.js';

interface MessageContext {
  readonly user?: unknown;
  /** Only TCP has this method. */
  getSocketRef?(): { readonly socket?: Socket };
}

/** Gives the transporter's context. The payload comes from the sender, so it cannot name a user. */
function contextOf(host: ArgumentsHost): MessageContext | undefined {
  return host.getArgByIndex<MessageContext | undefined>(1);
}

/** Messages and events arrive by TCP, by a broker or by a custom transporter. */
export const microservice: Transport = {
  kind: 'rpc',
  title: 'a message handler',
  parts: ['user', 'path', 'body'],
  takesGlobalRules: false,
  needsOwnEnhancers: true,
  handles: (method, type) => isMessageHandler(method, type) && !isGrpcMethod(method),
  hasEnhancers: () => true,
  isEventHandler,
  defaultParameters: () => parametersFor('payload'),
  ...keptInArguments((args) => (args.length = Math.max(3, args.length))),
  request: contextOf,
  read(part, context) {
    if (part === 'body') return context.getArgByIndex<unknown>(0);
    if (part === 'user') return this.request(context)?.user;
    const pattern = patternOf(context.getHandler());
    return typeof pattern === 'string' ? pattern : JSON.stringify(pattern);
  },
  response: () => undefined,
  hangUpSignal(context) {
    // The sender of an event waits for nothing, so its leaving withdraws nothing.
    if (isEvent(context)) return undefined;
    const socket = contextOf(context)?.getSocketRef?.().socket;
    return socket && signalOf(socket, 'close', socket.destroyed);
  },
  refuse: (exception) => throwError(() => exception.getResponse()),
};
