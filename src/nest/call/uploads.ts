import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { ExecutionContext } from '@nestjs/common';

/** What multer's disk storage tells of a file. */
interface StoredFile {
  readonly destination: string;
  readonly filename: string;
  readonly path: string;
}

/** `files` is a list, or has a list for each field. */
interface UploadRequest {
  readonly file?: unknown;
  readonly files?: Record<string, unknown>;
}

function isOnDisk(file: unknown): file is StoredFile {
  const { destination, filename, path } = (file ?? {}) as Partial<StoredFile>;
  if (typeof destination !== 'string' || typeof filename !== 'string') return false;
  return path === join(destination, filename);
}

/** Deletes the files of an HTTP request if `deciding` keeps its handler, their owner, from running. */
export function discardUploadsIfRejected(
  deciding: Promise<void>,
  context: ExecutionContext,
): Promise<void> {
  const { file, files } = context.getArgByIndex<UploadRequest>(0);
  // On Fastify, these are methods until an interceptor has parsed the body.
  if (typeof file !== 'object' && typeof files !== 'object') return deciding;
  return deciding.catch(async (error: unknown) => {
    const stored = [file, ...Object.values(files ?? {}).flat()].filter(isOnDisk);
    await Promise.allSettled(stored.map(({ path }) => rm(path, { force: true })));
    throw error;
  });
}
