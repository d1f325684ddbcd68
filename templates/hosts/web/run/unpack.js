// An export's manifest and arrays, from the text that its scripts carry.

/** JSON whose objects have no prototype, so that `constructor` and `__proto__` are names like any other. */
export function parseNames(text) {
  const isRecord = (value) => value && typeof value === "object" && !Array.isArray(value);
  return JSON.parse(text, (_, value) => (isRecord(value) ? Object.setPrototypeOf(value, null) : value));
}

/** The bytes of each file, given pairs of its name and its contents, deflated and in base 64. */
export async function inflateAll(files) {
  return new Map(await Promise.all(files.map(async ([name, text]) => [name, await inflate(text)])));
}

export async function inflate(text) {
  const characters = atob(text), packed = new Uint8Array(characters.length);
  for (let i = 0; i < packed.length; i++) packed[i] = characters.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}
