import 'reflect-metadata';
import { jest } from '@jest/globals';
import { ApplicationConfig } from '@nestjs/core';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import { InterceptorsContextCreator } from '@nestjs/core/interceptors/interceptors-context-creator.js';
import { PipesConsumer } from '@nestjs/core/pipes/pipes-consumer.js';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import { RouterExecutionContext } from '@nestjs/core/router/router-execution-context.js';
import { watchLazyLoads } from '../../../src/nest/internals/container.js';
import { afterTest, startContext } from '../../support/apps.js';

afterEach(() => void jest.restoreAllMocks());

const failure = (name: string) => new RegExp(`relies on Nest's ${name}.*Upgrade nestjs-ratelimit`);

test.each<[any, string]>([
  [GuardsConsumer, 'tryActivate'],
  [PipesConsumer, 'apply'],
  [InterceptorsContextCreator, 'create'],
  [RouterExecutionContext, 'create'],
  [RoutePathFactory, 'create'],
  [InstanceWrapper, 'isDependencyTreeDurable'],
  [ApplicationConfig, 'getGlobalRequestGuards'],
])('the boot stops if %p loses %s', async ({ name, prototype }, method) => {
  const original = prototype[method];
  afterTest(() => (prototype[method] = original));
  delete prototype[method];
  await expect(startContext()).rejects.toThrow(failure(`${name}.${method}`));
});

test.each([
  ['__guards__', 'metadata of guards'],
  ['__interceptors__', 'metadata of interceptors'],
  ['__exceptionFilters__', 'metadata of filters'],
  ['__sse__', 'metadata of @Sse'],
  ['__routeArguments__', 'metadata of parameter decorators'],
  ['method', 'route metadata'],
  ['__version__', 'version metadata'],
  ['__module_path__', 'RouterModule metadata'],
])('the boot stops if Nest renames the key %s', async (renamed, name) => {
  const define = Reflect.defineMetadata;
  jest.spyOn(Reflect, 'defineMetadata').mockImplementation((key, ...rest) => {
    define(String(key).startsWith(renamed) ? `renamed${key}` : key, ...rest);
  });
  await expect(startContext()).rejects.toThrow(failure(name));
});

test.each([
  ['getGlobalGuards', 'list of global guards'],
  ['getGlobalFilters', 'list of global filters'],
] as const)('the boot stops if %s gives a copy', async (method, name) => {
  jest.spyOn(ApplicationConfig.prototype, method).mockImplementation(() => []);
  await expect(startContext()).rejects.toThrow(failure(name));
});

test('the boot stops if guards get a copy of the arguments', async () => {
  const { createContext } = GuardsConsumer.prototype;
  jest
    .spyOn(GuardsConsumer.prototype, 'createContext')
    .mockImplementation((args, ...rest) => createContext([...args], ...rest));
  await expect(startContext()).rejects.toThrow(failure('GuardsConsumer.tryActivate'));
});

test('a lazy loader that creates instances in another way is refused', () => {
  expect(() => watchLazyLoads({} as never, async () => {})).toThrow(failure('LazyModuleLoader'));
});
