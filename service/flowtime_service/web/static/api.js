// Addresses are relative, so that the page works behind a proxy that adds a prefix.

const TOKEN = "flowtime-token";
const READ_TIMEOUT_MS = 30000;
const TRIES = 3;

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Whether a write may have taken effect all the same. */
  get isUncertain() {
    return this.status === 0 || this.status >= 500;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export const setToken = (token) => sessionStorage.setItem(TOKEN, token.trim());

export const forgetToken = () => sessionStorage.removeItem(TOKEN);

export const token = () => sessionStorage.getItem(TOKEN);

export const poolPath = (pool) => `v1/pools/${encodeURIComponent(pool)}`;

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Gives `body`, `status`, and `cost`: the milliseconds of processor that the service spent. */
export const read = (path, query = {}) =>
  call(path, query, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });

/** It is repeated under the same key while its outcome is unknown, so it happens once. */
export async function write(method, path, { query = {}, body, key = newKey() } = {}) {
  for (let tried = 1; ; tried++) {
    try {
      return await call(path, query, { method, body }, { "Idempotency-Key": key });
    } catch (error) {
      if (!error.isUncertain || tried === TRIES) throw error;
      await new Promise((resolve) => setTimeout(resolve, 300 * tried));
    }
  }
}

async function call(path, query, options, headers = {}) {
  if (hasToken()) headers.Authorization = `Bearer ${asBytes(sessionStorage[TOKEN])}`;
  let response;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, ...options });
  } catch {
    throw new Refusal(0, "The service does not answer");
  }
  const { ok, status } = response;
  const body = await response.json().catch(() => null);
  const cost = +(response.headers.get("Server-Timing")?.match(/cpu;dur=([\d.]+)/)?.[1] ?? 0);
  if (ok && body) return { body, status, cost };
  if (ok) throw new Refusal(0, "The service's reply was cut short");
  throw new Refusal(status, body?.detail ?? `The service answered ${status}`);
}

/** A header carries bytes, and the service compares the token's UTF-8. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
