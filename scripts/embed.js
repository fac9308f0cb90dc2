// Turns files that are not TypeScript into string constants, so that bundlers keep them.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';

const root = new URL('../', import.meta.url);

function embed(folder, target) {
  const files = Object.fromEntries(
    readdirSync(new URL(folder, root)).map((name) => [
      name,
      readFileSync(new URL(folder + name, root), 'utf8'),
    ]),
  );
  writeFileSync(
    new URL(target, root),
    `// Generated from ${folder} by scripts/embed.js.\n` +
      `export const files = ${JSON.stringify(files, null, 2)};\n`,
  );
}

embed('lua/', 'src/redis/lua.generated.ts');
embed('src/admin/assets/', 'src/admin/assets.generated.ts');
