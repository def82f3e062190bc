// Runs a job of the kinds that `ledger.py` describes, and records it in the test's ledger.
const { randomUUID } = require("node:crypto");
const { hostname } = require("node:os");
const { setTimeout: sleep } = require("node:timers/promises");

exports.job = async (kind) => {
  const [verb, seconds] = kind.split("-");
  const [name, last] = [randomUUID(), Date.now() + seconds * 1000];
  const record = (what) => fetch(`http://${process.env.LEDGER}/${what}/${hostname()}/${name}`, { method: "POST" });
  await record("start");
  if (verb === "wait") await record("attend");
  else if (verb === "spin") while (Date.now() < last) await new Promise(setImmediate);
  else await sleep(seconds * 1000);
  await record("finish");
  if (verb === "fail") throw new Error("the input is not valid");
};
