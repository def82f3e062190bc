// Holds the pod while a job runs. Needs Node 18.
import { randomUUID } from "node:crypto";

const holds = `http://127.0.0.1:${process.env.IDLEFIRST_SIDECAR_PORT ?? 9478}/v1/holds`;

// Jobs still run while the sidecar is down.
const call = (method, url) =>
  fetch(url, { method, signal: AbortSignal.timeout(5000) }).then((reply) => reply.status, () => null);

// `job` is given false if the pod is draining. Set `ttl` above the longest job.
// If your own loop fetches the jobs, fetch inside the hold: withHold(async (held) => held && run(await fetchJob())).
// If a framework such as BullMQ fetches them, set idlefirst.io/stop, and run the job either way: withHold(() => run(job)).
export async function withHold(job, ttl = "1h") {
  const url = `${holds}/${randomUUID()}`;
  const held = (await call("PUT", `${url}?ttl=${ttl}`)) !== 409;
  try {
    return await job(held);
  } finally {
    await call("DELETE", url);
  }
}
