// Addresses are relative, so that the page works behind a proxy that adds a prefix.

const TOKEN = "flowtime-token";
const READ_TIMEOUT_MS = 15000;

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export const setToken = (token) => sessionStorage.setItem(TOKEN, token.trim());

export const poolPath = (pool) => `v1/pools/${encodeURIComponent(pool)}`;

export const get = (path, query = {}) =>
  call(path, query, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });

export const post = (path, query, body) => call(path, query, { method: "POST", body });

async function call(path, query, options) {
  const headers = hasToken() ? { Authorization: `Bearer ${asBytes(sessionStorage[TOKEN])}` } : {};
  let response;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, ...options });
  } catch {
    throw new Refusal(0, "The service does not answer");
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Refusal(response.status, body?.detail ?? `The service answered ${response.status}`);
}

/** A header carries bytes, and the service compares the token's UTF-8. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
