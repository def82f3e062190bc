// Holds the pod while a job runs: await withHold(async () => run(await fetchJob())). Needs Node 18.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const holds = `http://127.0.0.1:${process.env.IDLEFIRST_SIDECAR_PORT ?? 9478}/v1/holds`;

// Jobs still run while the sidecar is down.
const call = (method, url) =>
  fetch(url, { method, signal: AbortSignal.timeout(5000) }).then((reply) => reply.status, () => null);

// Waits while the pod is draining. Set `ttl` above the longest job.
export async function withHold(job, ttl = "1h") {
  const url = `${holds}/${randomUUID()}`;
  while ((await call("PUT", `${url}?ttl=${ttl}`)) === 409) await sleep(1000);
  try {
    return await job();
  } finally {
    await call("DELETE", url);
  }
}
