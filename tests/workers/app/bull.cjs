// The BullMQ app. `node bull.cjs` is the worker, and `node bull.cjs KIND...` queues jobs.
const { hostname } = require("node:os");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("/usr/local/node/node_modules/bullmq");

const connection = { host: new URL(process.env.REDIS_URL).hostname };
const record = (kind, job) => fetch(`http://${process.env.LEDGER}/${kind}/${hostname()}/${job}`, { method: "POST" });

async function work({ id, name }) {
  await record("start", id);
  const [verb, seconds] = name.split("-");
  const last = Date.now() + seconds * 1000;
  if (verb === "wait") await record("attend", id);
  if (verb === "sleep") await sleep(seconds * 1000);
  // In slices, so that the worker can renew the job's lock.
  while (verb === "spin" && Date.now() < last) await new Promise(setImmediate);
  await record("finish", id);
}

const kinds = process.argv.slice(2);
if (kinds.length > 0) {
  const queue = new Queue("jobs", { connection });
  queue.addBulk(kinds.map((name) => ({ name, data: {} }))).then(() => queue.close());
} else {
  const worker = new Worker("jobs", work, { connection, concurrency: 2 });
  process.on("SIGTERM", () => worker.close().then(() => process.exit()));
}
