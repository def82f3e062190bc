// Two loops that pull from NATS JetStream. It is silent, and finishes on TERM.
const { connect } = require("nats");
const { job } = require("./ledger.cjs");

let stopping = false;
process.on("SIGTERM", () => (stopping = true));

async function pull(consumer) {
  while (!stopping) {
    const message = await consumer.next({ expires: 2000 });
    if (message) await job(message.string()).then(() => message.ack(), () => message.term());
  }
}

(async () => {
  const connection = await connect({ servers: "nats" });
  const consumer = await connection.jetstream().consumers.get(process.env.QUEUE, "workers");
  await Promise.all([pull(consumer), pull(consumer)]);
  await connection.drain();
  process.exit(0);
})();
