// Serial, woken by PostgreSQL's NOTIFY. It logs, and dies on TERM.
const { once } = require("node:events");
const { Client } = require("pg");
const { job } = require("./ledger.cjs");

const table = process.env.QUEUE;
const take = `delete from ${table} where id = (select id from ${table} order by id for update skip locked limit 1) returning *`;
process.on("SIGTERM", () => process.exit(0));

(async () => {
  const db = new Client("postgresql://app@postgres/postgres");
  await db.connect();
  await db.query(`listen ${table}`);
  for (;;) {
    const woken = once(db, "notification");
    for (let row; (row = (await db.query(take)).rows[0]); ) {
      console.log(`[${new Date().toISOString()}] -> #${row.id} ${row.kind}`);
      try {
        await job(row.kind);
        console.log(`[${new Date().toISOString()}] <- #${row.id} ok`);
      } catch (error) {
        console.error(`[${new Date().toISOString()}] <- #${row.id}`, error);
      }
    }
    await woken;
  }
})();
