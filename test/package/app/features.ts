// One use of each feature that depends on how Nest works inside.
import {
  Body,
  type CanActivate,
  Controller,
  type ExecutionContext,
  Get,
  Injectable,
  Param,
  ParseIntPipe,
  Post,
  Scope,
  Sse,
  UseGuards,
} from '@nestjs/common';
import { Args, Field, ObjectType, Parent, Query, ResolveField, Resolver } from '@nestjs/graphql';
import { MessagePattern, Payload } from '@nestjs/microservices';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { RateLimit, SkipRateLimit } from 'nestjs-ratelimit';
import { type Observable, of } from 'rxjs';

const ONCE = { max: 1, window: '1h' };

export class KeyDto {
  key!: string;
}

@Injectable()
export class UserGuard implements CanActivate {
  canActivate(context: ExecutionContext) {
    const request = context.switchToHttp().getRequest();
    const id = request.headers['x-user'];
    request.user = id && { id };
    return Boolean(id);
  }
}

@Injectable()
export class ClassService {
  @RateLimit({ key: '#key', ...ONCE })
  async call(key: string) {
    return key;
  }
}

export class FactoryService {
  @RateLimit({ key: '#key', ...ONCE })
  async call(key: string) {
    return key;
  }
}

export class ValueService extends FactoryService {}
export class PromisedService extends FactoryService {}

@Injectable({ scope: Scope.REQUEST })
export class ScopedService {
  @RateLimit({ key: '#key', ...ONCE })
  async call(key: string) {
    return key;
  }
}

@Controller()
export class HttpController {
  /** Each ends one call of `slot`. */
  readonly running: (() => void)[] = [];

  constructor(
    private readonly byClass: ClassService,
    private readonly byFactory: FactoryService,
    private readonly byValue: ValueService,
    private readonly byPromise: PromisedService,
  ) {}

  @Get('global')
  global() {}

  @Get(['files/*', 'raw/:name'])
  files() {}

  @Get('free')
  @SkipRateLimit()
  free() {}

  @Get('address')
  @UseGuards(UserGuard)
  @RateLimit(ONCE)
  address() {}

  @Get('user')
  @UseGuards(UserGuard)
  @RateLimit({ key: '$user.id', ...ONCE })
  user() {}

  @Post('expression')
  @RateLimit({ key: '#request.key', ...ONCE })
  expression(@Body() request: KeyDto) {
    return request;
  }

  @Post('function')
  @RateLimit({ key: (request) => request.key, ...ONCE })
  byFunction(@Body() request: KeyDto) {
    return request;
  }

  @RateLimit({ key: '#id', ...ONCE })
  @Get('piped/:id')
  piped(@Param('id', ParseIntPipe) id: number) {
    return { id };
  }

  @Get('slot')
  @RateLimit({ algorithm: 'concurrency', max: 1 })
  slot() {
    return new Promise<void>((resolve) => this.running.push(resolve));
  }

  @Sse('events/:key')
  @RateLimit({ key: '#key', ...ONCE })
  events(@Param('key') key: string): Observable<{ data: string }> {
    return of({ data: key });
  }

  @Get('class/:key')
  viaClass(@Param('key') key: string) {
    return this.byClass.call(key);
  }

  @Get('factory/:key')
  viaFactory(@Param('key') key: string) {
    return this.byFactory.call(key);
  }

  @Get('value/:key')
  viaValue(@Param('key') key: string) {
    return this.byValue.call(key);
  }

  @Get('promised/:key')
  viaPromise(@Param('key') key: string) {
    return this.byPromise.call(key);
  }
}

@Controller()
export class ScopedController {
  constructor(private readonly service: ScopedService) {}

  @Get('scoped/:key')
  viaScoped(@Param('key') key: string) {
    return this.service.call(key);
  }

  @Get('scoped-controller/:key')
  @RateLimit({ key: '#key', ...ONCE })
  own(@Param('key') key: string) {
    return key;
  }
}

@Controller()
export class MessageController {
  @MessagePattern('payload')
  @RateLimit({ key: '$body.key', ...ONCE })
  byPayload(dto: KeyDto) {
    return dto.key;
  }

  @MessagePattern('argument')
  @RateLimit({ key: '#dto.key', ...ONCE })
  byArgument(@Payload() dto: KeyDto) {
    return dto.key;
  }

  @MessagePattern('plain')
  @RateLimit({ key: '#dto.key', ...ONCE })
  byPlainArgument(dto: KeyDto) {
    return dto.key;
  }
}

@WebSocketGateway()
export class Gateway {
  @SubscribeMessage('payload')
  @RateLimit({ key: '$body.key', ...ONCE })
  byPayload(_client: unknown, dto: KeyDto) {
    return dto.key;
  }

  @SubscribeMessage('argument')
  @RateLimit({ key: '#dto.key', ...ONCE })
  byArgument(@MessageBody() dto: KeyDto) {
    return dto.key;
  }

  @SubscribeMessage('plain')
  @RateLimit({ key: '#dto.key', ...ONCE })
  byPlainArgument(_client: unknown, dto: KeyDto) {
    return dto.key;
  }
}

@ObjectType()
export class Item {
  @Field(() => String)
  key!: string;
}

@Resolver(() => Item)
export class ItemResolver {
  @Query(() => String)
  @RateLimit({ key: '$body.key', ...ONCE })
  payload(@Args('key') key: string) {
    return key;
  }

  @Query(() => String)
  @RateLimit({ key: '#key', ...ONCE })
  argument(@Args('key') key: string) {
    return key;
  }

  @Query(() => Item)
  item(@Args('key') key: string) {
    return { key };
  }

  @ResolveField(() => String)
  @RateLimit({ key: '#item.key', ...ONCE })
  field(@Parent() item: Item) {
    return item.key;
  }
}
