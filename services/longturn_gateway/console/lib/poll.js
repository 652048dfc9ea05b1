// Keeps something fresh.

const LEAST_GAP_MILLIS = 200;

export const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

/**
 * Runs `task` now and every `millis` until `signal` aborts, never twice at once. `report` gets
 * each run's error, or null. Returns a function that asks for a run as soon as may be.
 */
export function poll(task, { millis, signal, report = () => {}, whenHidden = false }) {
  let wake = () => {};
  const run = async () => {
    for (let first = true; !signal?.aborted; first = false) {
      const woken = new Promise((resolve) => (wake = resolve));
      if (first || whenHidden || !document.hidden) await task().then(() => report(null), report);
      await sleep(LEAST_GAP_MILLIS);
      await Promise.race([woken, sleep(millis)]);
    }
  };
  document.addEventListener("visibilitychange", () => wake(), { signal });
  queueMicrotask(run);
  return () => wake();
}
