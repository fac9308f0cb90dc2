// Serves a small API with plans, a monthly quota and a usage endpoint. It uses Redis if REDIS_URL is set.
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';

const redis = process.env.REDIS_URL;
const app = await NestFactory.create(AppModule.on(redis ? { redis } : {}), {
  logger: ['warn', 'error'],
});
app.enableShutdownHooks();
await app.listen(process.env.PORT ?? 3000, '127.0.0.1');

const url = await app.getUrl();
console.log(`The free plan allows 10 calls a month. Try:

  curl -i -H 'X-API-Key: acme-key' ${url}/forecast
  curl -H 'X-API-Key: acme-key' ${url}/usage
  curl -X PUT -H 'X-API-Key: acme-key' -d plan=pro ${url}/plan
`);
