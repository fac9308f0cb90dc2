import {
  type CanActivate,
  type ExecutionContext,
  Inject,
  Injectable,
  type OnModuleInit,
  Optional,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { RateLimitConfigError } from '../core/input/errors.js';
import { AppHandle, registrationsOf } from './wiring/app-handle.js';
import { firstRuleSite } from './rules/declarations.js';

/** Decides the rules that read only the request. The module puts it ahead of all other guards. */
@Injectable()
export class RateLimitGuard implements CanActivate, OnModuleInit {
  constructor(
    @Optional() @Inject(AppHandle) private readonly app?: AppHandle,
    @Optional() @Inject(ModulesContainer) private readonly modules?: ModulesContainer,
  ) {}

  onModuleInit(): void {
    if (this.app || !this.modules) return;
    const sites = registrationsOf(this.modules).map(({ type }) => firstRuleSite(type));
    throw new RateLimitConfigError(
      `${sites.find(Boolean) ?? 'RateLimitGuard'}: nothing enforces @RateLimit. Add ` +
        "RateLimitModule.forRoot() to the root module's imports.",
    );
  }

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    const decided = this.app?.runtime?.begin(context);
    return decided ? decided.then(() => true) : true;
  }
}
