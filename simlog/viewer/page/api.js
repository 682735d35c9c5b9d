/** Requests. This module lies under the token, so addresses relative to it carry the token. */

/** @import {Question} from "./types.js" */

/** The server cannot be reached, or no longer takes the token. */
export class Lost extends Error {}

const PATIENCE = 3000; // milliseconds, for a request that takes the server no work

let underWay = new AbortController();

/** End the requests that are under way. Their line may be dead, and they would wait for ever. */
export function giveUp() {
  underWay.abort();
  underWay = new AbortController();
}

/** It throws unless the server answers at once. */
export function knock() {
  return get(new URL("icon.svg", import.meta.url), AbortSignal.timeout(PATIENCE));
}

/**
 * @param {"ask" | "csv"} route
 * @param {Question[]} questions
 */
export function request(route, questions) {
  const url = new URL(route, import.meta.url);
  url.searchParams.set("q", JSON.stringify(questions));
  return get(url, underWay.signal);
}

/** @type {(url: URL, signal: AbortSignal) => Promise<ArrayBuffer>} */
async function get(url, signal) {
  let response;
  let body;
  try {
    response = await fetch(url, { signal });
    body = await response.arrayBuffer();
  } catch {
    throw new Lost("The server does not answer. Trying again…");
  }
  if (response.ok) return body;
  if (response.status === 400) throw new Error(new TextDecoder().decode(body));
  if (response.status === 414) throw new Error("The request is too long for the proxy.");
  if (response.status === 403) throw new Lost("The server no longer takes this page's token.");
  throw new Lost(`The server answers with the status ${response.status}. Trying again…`);
}

/**
 * An answer to each question. One that has none is `{error}`. See `packed` in `_server.py`.
 * @param {Question[]} questions
 * @returns {Promise<any[]>}
 */
export async function askAll(questions) {
  const body = await request("ask", questions);
  const length = new DataView(body).getUint32(0, true);
  const head = new TextDecoder().decode(new Uint8Array(body, 4, length));
  return JSON.parse(head, (_, value) => {
    if (!Array.isArray(value?.$array)) return value;
    const [start, size, isBytes] = value.$array;
    return new (isBytes ? Uint8Array : Float64Array)(body, 4 + length + start, size);
  });
}

/** @param {Question} question */
export async function ask(question) {
  const [answer] = await askAll([question]);
  if (answer.error) throw new Error(answer.error);
  return answer;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
