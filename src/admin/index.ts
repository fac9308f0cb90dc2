export { RateLimitAdminModule } from './admin.module.js';
export type { RateLimitAdminOptions } from './admin-options.js';
