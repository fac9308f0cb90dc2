import { messageOf } from '../../core/input/errors.js';
import { NotSentError } from '../client/client.js';

/** Redis gives these errors before a script has written anything. */
const TURNED_DOWN =
  /\b(OOM|READONLY|MISCONF|NOREPLICAS|BUSY|LOADING|MASTERDOWN|CLUSTERDOWN|CROSSSLOT|MOVED|ASK|TRYAGAIN|NOSCRIPT|NOAUTH)\b|^NOPERM|^ERR Connection refused/;

/** Says why a command got no reply. The message is one line, without passwords. */
export class CallError extends Error {
  constructor(
    message: string,
    /** `'unknown'` means that the command may have run. */
    readonly outcome: 'not-run' | 'unknown',
    /** `'unreachable'` means that no server took the connection. */
    readonly kind: 'error-reply' | 'timeout' | 'unreachable' | 'connection',
  ) {
    super(message);
  }
}

function kindOf({ name, syscall, code }: NodeJS.ErrnoException): CallError['kind'] {
  if (name === 'ReplyError') return 'error-reply';
  const unreachable = syscall === 'connect' || syscall === 'getaddrinfo' || code === 'ECONNREFUSED';
  return unreachable ? 'unreachable' : 'connection';
}

/** Describes what a client threw. `sent` is false if no command had been handed to it. */
export function callErrorOf(
  thrown: unknown,
  sent: boolean,
  passwords: readonly string[],
): CallError {
  const error = thrown as NodeJS.ErrnoException;
  // An AggregateError, from a host with several addresses, has a code and no message.
  let message = messageOf(error).replace(/^Error: /, '') || String(error.code);
  const notRun = !sent || error instanceof NotSentError || TURNED_DOWN.test(message);
  for (const password of passwords) message = message.replaceAll(password, '***');
  return new CallError(message.replace(/\s+/g, ' '), notRun ? 'not-run' : 'unknown', kindOf(error));
}

export function unexpectedReply(): CallError {
  return new CallError('an unexpected reply', 'unknown', 'error-reply');
}
