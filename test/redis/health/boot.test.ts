import { Redis } from 'ioredis';
import { RateLimitConfigError } from 'nestjs-ratelimit';
import {
  describeWithRedis,
  HOST,
  REDIS_SERVER,
  REDIS_VERSIONS,
  until,
} from '../../support/redis.js';
import { borrow, CLIENTS, limit, startOn, startRedis } from '../../support/faults.js';

const PASSWORD = 'correct-horse-7';
const urlOf = (server: any, login: string) => `redis://${login}@${HOST}:${server.port}`;

async function bootError(redis: any) {
  const error = await startOn(redis, { prefix: 'app' }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(RateLimitConfigError);
  return error.message as string;
}

describeWithRedis('at boot', () => {
  it.each(Object.keys(CLIENTS))('a wrong or missing password is an error (%s)', async (kind) => {
    const server = await startRedis([`requirepass ${PASSWORD}`]);
    const wrong = await bootError(CLIENTS[kind](urlOf(server, ':stale-secret-9')));
    expect(wrong).toMatch(/WRONGPASS.*Check the user name and password/);
    expect(wrong).not.toContain('stale-secret-9');
    expect(await bootError(CLIENTS[kind](server.url))).toMatch(/NOAUTH.*password/);
  });

  it('a database that does not exist is an error', async () => {
    expect(await bootError(`${(await startRedis()).url}/99`)).toMatch(/database number/);
  });

  const servers = Object.entries({ default: REDIS_SERVER, ...REDIS_VERSIONS }).filter(
    ([, path]) => path,
  );
  it.each(servers)(
    'missing permissions are an error whose advice is enough (%s)',
    async (_, program) => {
      const server = await startRedis([], [], program);
      const url = `${urlOf(server, `app:${PASSWORD}`)}/1`;
      const permit = (rules: string) =>
        server.admin.call(
          'ACL',
          'SETUSER',
          'app',
          'reset',
          'on',
          `>${PASSWORD}`,
          ...rules.split(' '),
        );
      let advice: string;
      for (const denied of [
        '-evalsha',
        '-eval',
        '-zadd',
        '-time',
        '-hscan',
        'resetkeys ~other:*',
      ]) {
        await permit(`~* +@all ${denied}`);
        advice = /permissions "(.+)"/.exec(await bootError(url))[1];
      }

      await permit(advice);
      await server.admin.call('ACL', 'LOG', 'RESET');
      const options = { prefix: 'app' };
      const { limiter, logs } = await startOn(url, options);
      for (const algorithm of ['sliding-window', 'token-bucket', 'fixed-window']) {
        const rule = limit('a', 5, { name: algorithm, algorithm });
        await (await limiter.consume(rule)).refund();
        await limiter.block({ name: algorithm, key: 'a' }, '1m');
        await limiter.reset({ name: algorithm, key: 'a' });
        await limiter.override({ name: algorithm }, { max: 7, for: '1h' });
      }
      const other = await startOn(url, options);
      const decision = await other.limiter.consume(limit('a', 5, { name: 'sliding-window' }));
      expect(decision).toMatchObject({ max: 7, degraded: false });
      expect(logs).toEqual([]);
      // ioredis introduces itself with CLIENT SETINFO, and does without.
      const denials = (await server.admin.call('ACL', 'LOG')) as string[][];
      const objects = denials.map((entry) => entry[entry.indexOf('object') + 1]);
      expect(objects.filter((object) => !object.startsWith('client'))).toEqual([]);
    },
  );

  it('the advice covers the keyPrefix of a borrowed client', async () => {
    const server = await startRedis([`user app on >${PASSWORD} ~app:* +@all`]);
    const client = borrow(new Redis(urlOf(server, `app:${PASSWORD}`), { keyPrefix: 'shop:' }));
    expect(await bootError(client)).toContain('"~shop:app:* ');
  });

  it('a frozen Redis delays the app by seconds, and is used once it thaws', async () => {
    const server = await startRedis();
    server.freeze();
    const { limiter, recovery } = await startOn(server.url);
    expect(await limiter.consume(limit('a'))).toMatchObject({ allowed: true, degraded: true });
    server.thaw();
    await recovery();
  });

  it('a password that turns out wrong later is named in the log, and never shown', async () => {
    const server = await startRedis([`requirepass ${PASSWORD}`]);
    await server.kill();
    const { logs, outages } = await startOn(urlOf(server, ':stale-secret-9'));
    await server.restart();
    await until(() => logs.some((line) => /WRONGPASS.*Check the user name/.test(line)));
    expect(JSON.stringify([logs, outages])).not.toContain('stale-secret-9');
  });

  it('a password that Redis echoes is masked', async () => {
    const server = await startRedis(['rename-command AUTH ""']);
    const message = await bootError(urlOf(server, `:${PASSWORD}`));
    expect(message).toContain('***');
    expect(message).not.toContain(PASSWORD);
  });
});
