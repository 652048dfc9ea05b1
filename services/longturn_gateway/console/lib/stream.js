// Follows a job's event stream. It uses fetch, because EventSource cannot send a token.

import { request } from "./api.js";
import { parse } from "./json.js";
import { sleep } from "./poll.js";

const RETRY_MILLIS = 1000;
const SILENCE_MILLIS = 20_000; // the gateway sends a heartbeat every two seconds

/**
 * Passes each event and live message to `onMessage`, and whether it is connected to `onLink`.
 * Reconnects until `signal` aborts, and rejects if the gateway refuses for good.
 */
export async function follow(id, { onMessage, onLink, signal }) {
  let seq = 0;
  const deliver = (message) => {
    seq = message.seq ?? seq;
    onMessage(message);
  };
  while (!signal.aborted) {
    // A browser opens only six connections to a host, so a tab out of sight gives its own up.
    if (!document.hidden) {
      try {
        await connect(id, seq, deliver, onLink, signal);
      } catch (error) {
        if (error.final) throw error;
      }
      if (!document.hidden) onLink(false);
    }
    await sleep(RETRY_MILLIS);
  }
}

async function connect(id, seq, deliver, onLink, pageSignal) {
  const link = new AbortController();
  const { signal } = link;
  const hangUp = () => link.abort();
  pageSignal.addEventListener("abort", hangUp, { signal });
  document.addEventListener("visibilitychange", hangUp, { signal });
  let watchdog = setTimeout(hangUp, SILENCE_MILLIS);
  try {
    const headers = { Accept: "text/event-stream", "Last-Event-ID": String(seq) };
    const response = await request(`jobs/${id}/events?follow=true`, { headers, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    onLink(true);
    let unfinished = "";
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(hangUp, SILENCE_MILLIS);
      const lines = read.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      // The gateway puts each message on one line, and its JSON repeats the other fields.
      for (const line of lines) if (line.startsWith("data:")) deliver(parse(line.slice(5)));
    }
  } finally {
    clearTimeout(watchdog);
    hangUp();
  }
}
