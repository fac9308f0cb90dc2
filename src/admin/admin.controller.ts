import {
  Controller,
  Get,
  Inject,
  NotFoundException,
  Post,
  Req,
  Res,
  type Type,
  UseGuards,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { SkipRateLimit } from '../nest/decorators.js';
import type { RateLimitAdminOptions } from './admin-options.js';
import { files } from './assets.generated.js';
import { type AdminRequest, type AdminResponse, answer, answerPost, send } from './exchange.js';
import { Operator } from './operator/operator.js';

const MEDIA_TYPES = new Map([
  ['html', 'text/html'],
  ['css', 'text/css'],
  ['js', 'text/javascript'],
  ['svg', 'image/svg+xml'],
]);

/**
 * Makes a class for each registration, since its path and guards are metadata. Its handlers take
 * the raw request and response, which keeps the app's pipes and interceptors from reshaping them.
 */
export function createController(path: string, guards: RateLimitAdminOptions['guards']): Type {
  @Controller({ path, version: VERSION_NEUTRAL })
  @UseGuards(...guards)
  @SkipRateLimit()
  class RateLimitAdminController {
    constructor(@Inject(Operator) private readonly operator: Operator) {}

    /** A link of the form `?asset=page.css` holds under any prefix, proxy or trailing slash. */
    @Get()
    page(@Req() request: AdminRequest, @Res() response: AdminResponse): void {
      const name = new URLSearchParams(request.url?.split('?')[1]).get('asset') ?? 'page.html';
      const type = Object.hasOwn(files, name) && MEDIA_TYPES.get(name.split('.')[1]!);
      if (!type) throw new NotFoundException('The page has no such asset.');
      send(response, 200, type, files[name as keyof typeof files]);
    }

    @Get('api/rules')
    rules(@Req() request: AdminRequest, @Res() response: AdminResponse): Promise<void> {
      return answer(request, response, () => this.operator.inventory());
    }

    @Get('api/statistics')
    statistics(@Req() request: AdminRequest, @Res() response: AdminResponse): Promise<void> {
      return answer(request, response, () => this.operator.traffic());
    }

    /** The look-up is a POST, so that keys stay out of access logs. */
    @Post('api/lookup')
    lookup(@Req() request: AdminRequest, @Res() response: AdminResponse): Promise<void> {
      return answerPost(request, response, (body) => this.operator.lookup(body));
    }

    @Post('api/reset')
    reset(@Req() request: AdminRequest, @Res() response: AdminResponse): Promise<void> {
      return answerPost(request, response, (body, by) => this.operator.reset(body, by));
    }

    @Post('api/block')
    block(@Req() request: AdminRequest, @Res() response: AdminResponse): Promise<void> {
      return answerPost(request, response, (body, by) => this.operator.block(body, by));
    }

    @Post('api/unblock')
    unblock(@Req() request: AdminRequest, @Res() response: AdminResponse): Promise<void> {
      return answerPost(request, response, (body, by) => this.operator.unblock(body, by));
    }

    @Post('api/override')
    override(@Req() request: AdminRequest, @Res() response: AdminResponse): Promise<void> {
      return answerPost(request, response, (body, by) => this.operator.override(body, by));
    }
  }
  return RateLimitAdminController;
}

/** Fastify 4 has the option at the top, and Fastify 5 in either place. */
interface FastifyConfig {
  readonly ignoreTrailingSlash?: boolean;
  readonly routerOptions?: FastifyConfig;
}

/**
 * Fastify tells `/page/` from `/page` unless told not to, and then refuses to have both routes.
 * Nest strips one slash from the end of every route, so the second route is given two.
 */
export function matchTrailingSlash(
  controller: Type,
  adapter: AbstractHttpAdapter | undefined,
): void {
  const config = adapter?.getInstance<{ initialConfig?: FastifyConfig }>().initialConfig;
  const strict =
    config && !config.ignoreTrailingSlash && !config.routerOptions?.ignoreTrailingSlash;
  const { page } = controller.prototype as { page: object };
  Reflect.defineMetadata('path', strict ? ['/', '//'] : '/', page);
}
