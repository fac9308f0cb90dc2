import { fromConda } from '../../scripts/conda.js';
import { findRedisServer, findRedisVersions } from '../../scripts/redis-servers.js';

export default function globalSetup() {
  const server = findRedisServer();
  const versions = findRedisVersions();
  const missing = server ? Object.keys(versions).filter((name) => !versions[name]) : ['real-Redis'];
  if (missing.length > 0) {
    const line = `Skipping the ${missing.join(', ')} suites: install redis-server or micromamba.`;
    if (process.env.CI) throw new Error(line.replace('Skipping', 'CI cannot run'));
    console.log(`\n${line}`);
  }
  process.env.TEST_REDIS_SERVER = server ?? '';
  process.env.TEST_REDIS_VERSIONS = JSON.stringify(versions);
  process.env.TEST_RABBITMQ_SERVER = fromConda('rabbitmq-4', 'rabbitmq-server=4') ?? '';
}
