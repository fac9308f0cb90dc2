import {
  type CanActivate,
  createParamDecorator,
  type ExecutionContext,
  Injectable,
  UnauthorizedException,
} from '@nestjs/common';
import { type Org, OrgsService } from './orgs.service.js';

interface ApiRequest {
  readonly headers: Record<string, unknown>;
  user?: Org;
}

/** Makes the organisation behind the `X-API-Key` header the user of the request. */
@Injectable()
export class ApiKeyGuard implements CanActivate {
  constructor(private readonly orgs: OrgsService) {}

  canActivate(context: ExecutionContext): boolean {
    const request = context.switchToHttp().getRequest<ApiRequest>();
    request.user = this.orgs.findByApiKey(request.headers['x-api-key']);
    if (!request.user) throw new UnauthorizedException();
    return true;
  }
}

export const CurrentOrg = createParamDecorator(
  (_data: unknown, context: ExecutionContext) =>
    context.switchToHttp().getRequest<ApiRequest>().user,
);
