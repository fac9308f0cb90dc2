// Installs the servers that tests and benchmarks start from conda-forge, into .servers/.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

/** The program that is named like the package in `spec`, or undefined if it cannot be installed. */
export function fromConda(name, spec) {
  const folder = fileURLToPath(new URL(`../.servers/${name}`, import.meta.url));
  const program = `${folder}/bin/${spec.split('=')[0]}`;
  if (!existsSync(program)) {
    const args = ['create', '-y', '-p', folder, '-c', 'conda-forge', spec];
    spawnSync('micromamba', args, { stdio: 'ignore' });
  }
  return existsSync(program) ? program : undefined;
}
