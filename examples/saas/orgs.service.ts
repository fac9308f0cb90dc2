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
      subscribedAt: new Date('2025-01-14T23:00:00Z'),
      plan: 'free',
    },
    {
      id: 'globex',
      apiKey: 'globex-key',
      subscribedAt: new Date('2025-03-31T16:00:00Z'),
      plan: 'enterprise',
    },
  ];

  findByApiKey(apiKey: unknown): Org | undefined {
    return this.orgs.find((org) => org.apiKey === apiKey);
  }

  /** An organisation's month counts from the instant at which it subscribed, in UTC as Stripe does. */
  limitsOf({ plan, subscribedAt }: Org): PlanLimit[] {
    return [
      { name: 'rate', max: PLANS[plan].perSecond, window: '1s' },
      {
        name: 'monthly',
        max: PLANS[plan].perMonth,
        period: 'month',
        anchor: subscribedAt,
        notifyAt: [0.8, 1],
      },
    ];
  }
}
