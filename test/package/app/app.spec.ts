// Runs the scenarios under the app's own jest or vitest.
import { Test } from '@nestjs/testing';
import { scenarios, start, stop } from './scenarios.js';

beforeAll(
  () =>
    start(async (module) => {
      const compiled = await Test.createTestingModule({ imports: [module] }).compile();
      return compiled.createNestApplication({ logger: false });
    }),
  60_000,
);
afterAll(stop);

for (const [name, scenario] of Object.entries(scenarios)) test(name, scenario, 30_000);
