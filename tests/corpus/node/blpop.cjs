// Serial, on Redis. It logs in colour, and its handler for TERM only logs.
const Redis = require("ioredis");
const { job } = require("./ledger.cjs");

const paint = (colour, text) => `\x1b[${colour}m${text}\x1b[39m`;
process.on("SIGTERM", () => console.log(paint(33, "warn"), "received SIGTERM"));

(async () => {
  const redis = new Redis("redis://redis");
  for (let number = 1; ; number++) {
    const [, kind] = await redis.blpop(process.env.QUEUE, 0);
    console.log(paint(36, "info"), `Starting export ${paint(1, number)}`);
    await job(kind).then(
      () => console.log(paint(36, "info"), `Finished export ${paint(1, number)}`),
      (error) => console.log(paint(31, "error"), `Aborted export ${paint(1, number)}: ${error.message}`),
    );
  }
})();
