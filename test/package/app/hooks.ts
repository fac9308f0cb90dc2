// These scenarios run the code that leans on Nest's private names, which may differ by version.
import { deepEqual, equal, rejects } from 'node:assert/strict';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { Readable } from 'node:stream';
import {
  Controller,
  type ExecutionContext,
  Get,
  type INestApplication,
  Inject,
  Injectable,
  Module,
  Param,
  Scope,
  StreamableFile,
  type Type,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { LazyModuleLoader, REQUEST, RouterModule } from '@nestjs/core';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import {
  type Decision,
  fromProvider,
  fromRequest,
  RateLimit,
  RateLimitDecision,
  RateLimiter,
  RateLimitException,
  RateLimitModule,
} from 'nestjs-ratelimit';
import { firstValueFrom, of } from 'rxjs';

const HOST = '127.0.0.1';
const ONCE = { max: 1, window: '1h' };

const tenantGuard = {
  canActivate(context: ExecutionContext) {
    const request = context.switchToHttp().getRequest();
    request.org = request.params.org === 'none' ? undefined : { id: request.params.org };
    return request.org !== undefined;
  },
};

@Injectable({ scope: Scope.REQUEST })
class Tenant {
  constructor(@Inject(REQUEST) readonly request: { params: { id: string } }) {}
}

@Controller()
class HookedRoutes {
  constructor() {
    const original = this.wrapped.bind(this);
    this.wrapped = (id) => original(id);
  }

  @Get('wrapped/:id')
  @RateLimit({ key: '#id', ...ONCE })
  wrapped(@Param('id') id: string) {
    return id;
  }

  @Get('tenant/:org')
  @UseGuards(tenantGuard)
  @RateLimit({ key: fromRequest((request) => request.org?.id), ...ONCE })
  tenant() {}

  @Get('scoped/:id')
  @RateLimit({ key: fromProvider(Tenant, (tenant) => tenant.request.params.id), ...ONCE })
  scoped() {}

  @Get('matched')
  matched() {}

  @Get('stream')
  @RateLimit({
    name: 'tokens',
    key: 'all',
    max: 99,
    window: '1h',
    finalCost: (chunk) => chunk.length,
  })
  stream(@RateLimitDecision() decision: Decision) {
    return new StreamableFile(Readable.from([`${decision.remaining} left`]));
  }
}

@Controller()
@UseInterceptors({ intercept: () => of('cached') })
class CachedJobs {
  @MessagePattern('job')
  @RateLimit({ algorithm: 'concurrency', max: 1 })
  job() {}
}

@Module({ controllers: [HookedRoutes, CachedJobs], providers: [Tenant] })
class HookedModule {}

@Module({
  imports: [
    RateLimitModule.forRoot({ global: [{ match: { path: '/in/matched' }, ...ONCE }] }),
    HookedModule,
    RouterModule.register([{ path: 'in', module: HookedModule }]),
  ],
})
class HookedApp {}

class Partner {
  @RateLimit(ONCE)
  async call() {}
}

@Module({ providers: [{ provide: Partner, useFactory: () => new Partner() }] })
class LazyModule {}

async function freePort() {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

export async function checkHooks(createApp: (module: Type) => Promise<INestApplication>) {
  const app = await createApp(HookedApp);
  const tcp = {
    transport: Transport.TCP,
    options: { host: HOST, port: await freePort() },
  } as const;
  const client = ClientProxyFactory.create(tcp);
  try {
    app.connectMicroservice(tcp);
    await app.startAllMicroservices();
    await app.listen(0, HOST);
    const url = `${await app.getUrl()}/in/`;
    const get = (path: string) => fetch(url + path, { headers: { connection: 'close' } });
    const statuses = async (...paths: string[]) => {
      const seen: number[] = [];
      for (const path of paths) seen.push((await get(path)).status);
      return seen;
    };

    for (const route of ['wrapped', 'tenant', 'scoped']) {
      deepEqual(await statuses(`${route}/a`, `${route}/a`, `${route}/b`), [200, 429, 200], route);
    }
    deepEqual(await statuses('tenant/none', 'tenant/none'), [403, 429]);
    deepEqual(await statuses('matched', 'matched'), [200, 429]);

    equal(await (await get('stream')).text(), '98 left');
    await app.get(RateLimiter).flush();
    equal((await app.get(RateLimiter).peek({ name: 'tokens' })).used, '98 left'.length);

    for (let i = 0; i < 2; i++) equal(await firstValueFrom(client.send('job', {})), 'cached');

    const partner = (await app.get(LazyModuleLoader).load(() => LazyModule)).get(Partner);
    await partner.call();
    await rejects(partner.call(), RateLimitException);
  } finally {
    await client.close();
    await app.close();
  }
}
