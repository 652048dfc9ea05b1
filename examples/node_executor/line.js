// An executor's requests to the runners, on the subjects of one pool.

import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { headers } from "@nats-io/transport-node";

const PART_BYTES = 512 * 1024;
const FIRST_TIMEOUT_MS = 1000;
const LONGEST_TIMEOUT_MS = 8000;
const RETRY_MS = 200;

export const token = () => randomBytes(12).toString("hex");

/** Nobody wants this delivery any more. */
export class Stale extends Error {}

export class Line {
  #nats;
  #prefix;

  constructor(nats, pool) {
    this.#nats = nats;
    this.#prefix = `longturn.pools.${pool}`;
  }

  /** Asks until there is an answer. Every request is safe to repeat. */
  async ask(verb, message) {
    for (let timeout = FIRST_TIMEOUT_MS; ; timeout = Math.min(timeout * 1.5, LONGEST_TIMEOUT_MS)) {
      const reply = await this.askOnce(verb, message, timeout);
      if (reply.status !== "retry") return reply;
      await sleep(RETRY_MS);
    }
  }

  /** Silence counts as the answer `retry`. */
  async askOnce(verb, message, timeout) {
    const body = Buffer.from(JSON.stringify(message));
    if (body.length <= PART_BYTES) return this.#request(verb, body, { timeout });

    const [upload, count] = [token(), Math.ceil(body.length / PART_BYTES)];
    for (let n = 0; n < count; n++) {
      const part = body.subarray(n * PART_BYTES, (n + 1) * PART_BYTES);
      const reply = await this.#request(`part.${upload}.${n}`, part, { timeout: LONGEST_TIMEOUT_MS });
      if (reply.status !== "ok") return reply;
    }
    const parts = headers();
    parts.set("Longturn-Upload", upload);
    parts.set("Longturn-Parts", String(count));
    return this.#request(verb, "", { timeout: LONGEST_TIMEOUT_MS + count * 500, headers: parts });
  }

  tell(verb, message) {
    this.#nats.publish(`${this.#prefix}.${verb}`, JSON.stringify(message));
  }

  /** One of the job's files or, without `file`, the call's arguments as JSON. */
  async fetch(delivered, file) {
    const pieces = [];
    for (let offset = 0; ; ) {
      const reply = await this.ask("fetch", { ...delivered, file, offset });
      if (reply.status !== "ok") throw new Stale(reply.detail ?? "The call has been closed.");
      pieces.push(Buffer.from(reply.data ?? "", "base64"));
      offset += pieces.at(-1).length;
      if (offset >= (reply.size ?? 0)) return Buffer.concat(pieces);
    }
  }

  async #request(verb, body, options) {
    try {
      return (await this.#nats.request(`${this.#prefix}.${verb}`, body, options)).json();
    } catch {
      return { status: "retry" };
    }
  }
}
