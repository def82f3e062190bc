// Serial, on a Redis list with a second list for the job in hand. It logs JSON, and finishes on TERM.
const { randomUUID } = require("node:crypto");
const Redis = require("ioredis");
const { job } = require("./ledger.cjs");

const log = (level, message, fields) => console.log(JSON.stringify({ level, message, ...fields, timestamp: new Date() }));
const [waiting, active] = [process.env.QUEUE, `${process.env.QUEUE}:active`];
let running = true;
process.once("SIGTERM", () => (running = false));

(async () => {
  const redis = new Redis("redis://redis");
  setInterval(() => log("info", "still alive", { uptime: process.uptime() }), 3000).unref();
  while (running) {
    const kind = await redis.blmove(waiting, active, "LEFT", "RIGHT", 3);
    if (kind === null) continue;
    const jobId = randomUUID();
    log("info", "sending email", { jobId });
    try {
      await job(kind);
      log("info", "email sent", { jobId });
    } catch (error) {
      log("error", "email bounced", { jobId, stack: error.stack });
    }
    await redis.lrem(active, 1, kind);
  }
  process.exit(0);
})();
