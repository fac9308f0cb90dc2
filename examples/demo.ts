// Starts the example app, sends it a burst, prints the answers and exits.
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.js';

const app = await NestFactory.create(AppModule, { logger: ['warn', 'error'] });
await app.listen(0, '127.0.0.1');
const url = `${await app.getUrl()}/hello`;

console.log(
  `GET /hello allows 5 calls in 10 s, ${process.env.REDIS_URL ? 'on Redis' : 'in memory'}.\n`,
);
for (let call = 1; call <= 6; call++) {
  const response = await fetch(url);
  console.log(`${response.status} ${await response.text()}`);
  for (const [name, value] of response.headers) {
    const shown = response.ok ? /ratelimit-remaining/ : /ratelimit|retry-after/;
    if (shown.test(name)) console.log(`    ${name}: ${value}`);
  }
}

await app.close();
