import { Injectable } from '@nestjs/common';
import type { PlanLimit } from 'nestjs-ratelimit';

export const PLANS = {
  free: { perSecond: 5, perMonth: 10 },
  pro: { perSecond: 50, perMonth: 50_000 },
  enterprise: { perSecond: Infinity, perMonth: Infinity },
};

export type PlanName = keyof typeof PLANS;

export interface Org {
  readonly id: string;
  readonly apiKey: string;
  readonly timeZone: string;
  readonly subscribedAt: Date;
  plan: PlanName;
}

/** Stands in for a database. */
@Injectable()
export class OrgsService {
  private readonly orgs: Org[] = [
    {
      id: 'acme',
      apiKey: 'acme-key',
      timeZone: 'Europe/Berlin',
      subscribedAt: new Date('2025-01-15T00:00:00+01:00'),
      plan: 'free',
    },
    {
      id: 'globex',
      apiKey: 'globex-key',
      timeZone: 'America/New_York',
      subscribedAt: new Date('2025-03-31T00:00:00-04:00'),
      plan: 'enterprise',
    },
  ];

  findByApiKey(apiKey: unknown): Org | undefined {
    return this.orgs.find((org) => org.apiKey === apiKey);
  }

  /** An organisation's month starts on the day on which it subscribed, in its own time zone. */
  limitsOf({ plan, timeZone, subscribedAt }: Org): PlanLimit[] {
    return [
      { name: 'rate', max: PLANS[plan].perSecond, window: '1s' },
      {
        name: 'monthly',
        max: PLANS[plan].perMonth,
        period: 'month',
        timeZone,
        anchor: subscribedAt,
        notifyAt: [0.8, 1],
      },
    ];
  }
}
