import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import {
  Controller,
  Inject,
  Injectable,
  Post,
  UploadedFile,
  UseInterceptors,
} from '@nestjs/common';
import * as express from '@nestjs/platform-express';
import * as fastify from '@nestjs/platform-fastify/multipart';
import { RateLimit } from 'nestjs-ratelimit';
import { ADAPTERS, afterTest, startApp, statuses } from '../../support/apps.js';

describe.each(ADAPTERS)('uploads on %s', (adapter) => {
  async function start() {
    const dest = mkdtempSync(join(tmpdir(), 'ratelimit-uploads-'));
    afterTest(() => rmSync(dest, { recursive: true }));
    const { FileInterceptor, FilesInterceptor, FileFieldsInterceptor } = { express, fastify }[
      adapter
    ];
    const byUser = { key: '$body.user', max: 1, window: '1h' };

    @Injectable()
    class Scanner {
      @RateLimit({ max: 0, window: '1h' })
      async scan() {}
    }

    @Controller()
    class Uploads {
      constructor(@Inject(Scanner) private readonly scanner: Scanner) {}

      @Post('one')
      @UseInterceptors(FileInterceptor('file', { dest }))
      @RateLimit({ max: 15, window: '1h', cost: '#file.size' })
      one(@UploadedFile() file) {}

      @Post('list')
      @UseInterceptors(FilesInterceptor('file', 5, { dest }))
      @RateLimit(byUser)
      list() {}

      @Post('fields')
      @UseInterceptors(FileFieldsInterceptor([{ name: 'file' }], { dest }))
      @RateLimit(byUser)
      fields() {}

      @Post('scanned')
      @UseInterceptors(FileInterceptor('file', { dest }))
      @RateLimit(byUser)
      scanned() {
        return this.scanner.scan();
      }
    }
    const { send } = await startApp({ adapter, controllers: [Uploads], providers: [Scanner] });
    function upload(path: string, ...contents: string[]) {
      const body = new FormData();
      body.append('user', 'ann');
      for (const content of contents) body.append('file', new Blob([content]), 'report.txt');
      return send(path, { method: 'POST', body });
    }
    return { upload, filesOnDisk: () => readdirSync(dest).length };
  }

  it('leave no file behind when they are refused, or have a bad cost', async () => {
    const { upload, filesOnDisk } = await start();
    expect(await statuses(5, () => upload('/one', 'ten bytes.'))).toEqual([
      201, 429, 429, 429, 429,
    ]);
    expect((await upload('/one', '')).status).toBe(400);
    expect(filesOnDisk()).toBe(1);
  });

  it.each(['/list', '/fields'])('leave none of several files at %s', async (path) => {
    const { upload, filesOnDisk } = await start();
    expect(await statuses(3, () => upload(path, 'one', 'two'))).toEqual([201, 429, 429]);
    expect(filesOnDisk()).toBe(2);
  });

  it('belong to the handler once it has run', async () => {
    const { upload, filesOnDisk } = await start();
    expect([(await upload('/scanned', 'one')).status, filesOnDisk()]).toEqual([429, 1]);
  });
});
