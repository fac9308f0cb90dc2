import { BadRequestException, Body, Controller, Get, Put, UseGuards } from '@nestjs/common';
import { fromProvider, RateLimit, RateLimiter } from 'nestjs-ratelimit';
import { ApiKeyGuard, CurrentOrg } from './api-key.guard.js';
import { type Org, OrgsService, type PlanName, PLANS } from './orgs.service.js';

interface Usage {
  readonly plan: PlanName;
  /** It is null on a plan without a quota. */
  readonly quota: { used: number; max: number; resetsInSeconds: number } | null;
}

@Controller()
@UseGuards(ApiKeyGuard)
export class ApiController {
  constructor(
    private readonly orgs: OrgsService,
    private readonly limiter: RateLimiter,
  ) {}

  @Get('forecast')
  @RateLimit({
    name: 'plan',
    key: '$user.id',
    limits: fromProvider(OrgsService, (orgs, org: Org) => orgs.limitsOf(org)),
  })
  forecast(): { sky: string } {
    return { sky: 'clear' };
  }

  @Get('usage')
  async usage(@CurrentOrg() org: Org): Promise<Usage> {
    const { limits } = await this.limiter.peek({
      name: 'plan',
      key: org.id,
      limits: this.orgs.limitsOf(org),
    });
    const monthly = limits.find(({ name }) => name === 'monthly');
    if (!monthly || monthly.max === Infinity) return { plan: org.plan, quota: null };
    const { used, max, resetMs } = monthly;
    return { plan: org.plan, quota: { used, max, resetsInSeconds: Math.ceil(resetMs / 1000) } };
  }

  /** The new plan applies to the next call, and what was spent this month stays spent. */
  @Put('plan')
  changePlan(@CurrentOrg() org: Org, @Body('plan') plan: string): { plan: PlanName } {
    if (!Object.hasOwn(PLANS, plan)) throw new BadRequestException('There is no such plan.');
    org.plan = plan as PlanName;
    return { plan: org.plan };
  }
}
