// Batches of up to four messages from SQS, worked on side by side. It is silent, and finishes on TERM.
const { SQS } = require("@aws-sdk/client-sqs");
const { job } = require("./ledger.cjs");

const [sqs, QueueUrl, stop] = [new SQS(), `https://sqs/1/${process.env.QUEUE}`, new AbortController()];
process.on("SIGTERM", () => stop.abort());

async function handle({ Body, ReceiptHandle }) {
  await job(Body);
  await sqs.deleteMessage({ QueueUrl, ReceiptHandle });
}

(async () => {
  while (!stop.signal.aborted) {
    const poll = sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 20, MaxNumberOfMessages: 4 }, { abortSignal: stop.signal });
    const { Messages = [] } = await poll.catch(() => ({}));
    await Promise.allSettled(Messages.map(handle));
  }
  process.exit(0);
})();
