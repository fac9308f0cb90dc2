// Boots an app of 2,000 routes, with or without a rule on each, once for each round.
import { Controller, Get, Module, Param } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimit } from '../dist/esm/index.js';
import { decorate, logger, ourModule } from './contenders.js';

const { bare, routes } = JSON.parse(process.argv[2]);
const ROUTES_PER_CONTROLLER = 10;

function controller(_, index) {
  const Routes = Object.defineProperty(class {}, 'name', { value: `Routes${index}` });
  for (let route = 0; route < ROUTES_PER_CONTROLLER; route++) {
    const name = `route${route}`;
    Routes.prototype[name] = function (id) {
      return id;
    };
    Param('id')(Routes.prototype, name, 0);
    const rule = { key: route % 2 ? '#id' : '$ip', max: 10, window: '1m' };
    decorate(Routes, name, Get(`${name}/:id`), ...(bare ? [] : [RateLimit(rule)]));
  }
  return decorate(Routes, undefined, Controller(String(index)));
}

process.on('message', async () => {
  const start = performance.now();
  const controllers = Array.from({ length: routes / ROUTES_PER_CONTROLLER }, controller);
  class App {}
  decorate(App, undefined, Module({ imports: bare ? [] : [ourModule({})], controllers }));
  const app = await (await NestFactory.create(App, { logger })).init();
  const ms = performance.now() - start;
  await app.close();
  const heapMb = process.memoryUsage().heapUsed / 2 ** 20;
  process.send({ calls: routes, rate: (routes * 1000) / ms, heapMb, valid: true });
});
process.send({});
