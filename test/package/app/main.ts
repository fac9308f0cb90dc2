// Runs the scenarios on the app as it was built.
import { NestFactory } from '@nestjs/core';
import { scenarios, start, stop } from './scenarios.js';

async function main() {
  await start((module) => NestFactory.create(module, { logger: false, abortOnError: false }));
  let passed = 0;
  for (const [name, scenario] of Object.entries(scenarios)) {
    try {
      await scenario();
      passed++;
    } catch (error) {
      console.error(`${name}:`, error);
      process.exitCode = 1;
    }
  }
  await stop();
  console.log(`${passed} passed`);
}

void main();
