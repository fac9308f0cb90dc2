import { Controller, Get, UseGuards } from '@nestjs/common';
import type { Decision } from 'nestjs-ratelimit';
import { ADAPTERS, startApp } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { gate, onBothStores } from '../../support/stores.js';

describe.each(ADAPTERS)('enforce on %s', (adapter) => {
  onBothStores((store) => {
    test('holds a slot until the response ends, and leaves the cost open', async () => {
      const work = gate();
      const decisions: Decision[] = [];
      const limits = [
        { max: 100, window: '1h', cost: 10 },
        { algorithm: 'concurrency', max: 1 },
      ] as const;
      const plan = { name: 'plan', key: 'all', limits };
      const guard = {
        canActivate: async (context) => decisions.push(await limiter.enforce(plan, context)) > 0,
      };
      @Controller()
      class Routes {
        @Get() @UseGuards(guard) one() {
          return work.pass();
        }
      }
      const { get, limiter } = await startApp({ adapter, options: store(), controllers: [Routes] });
      const first = get('/');
      await until(() => work.entered === 1);
      expect((await get('/')).status).toBe(429);
      work.open();
      await first;
      await limiter.flush();
      expect((await get('/')).status).toBe(200);
      await decisions[0].settle(3);
      expect((await limiter.peek(plan)).limits[0].used).toBe(13);
    });
  });
});
