// Three jobs at once, pushed by RabbitMQ. It logs JSON, and finishes on TERM.
const amqp = require("amqplib");
const { job } = require("./ledger.cjs");

const log = (level, msg) => console.log(JSON.stringify({ level, time: Date.now(), pid: process.pid, msg }));

(async () => {
  const connection = await amqp.connect("amqp://rabbitmq?heartbeat=10");
  const channel = await connection.createChannel();
  const running = new Set();
  await channel.prefetch(3);
  const { consumerTag } = await channel.consume(process.env.QUEUE, (message) => {
    const id = message.fields.deliveryTag;
    log(30, `delivery ${id} accepted`);
    const handled = job(message.content.toString())
      .then(() => log(30, `delivery ${id} completed`), (error) => log(50, `delivery ${id} errored: ${error.message}`))
      .finally(() => (channel.ack(message), running.delete(handled)));
    running.add(handled);
  });
  process.on("SIGTERM", async () => {
    await channel.cancel(consumerTag);
    await Promise.all(running);
    await connection.close();
    process.exit(0);
  });
})();
