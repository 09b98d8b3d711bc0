// Pays an order and enqueues its event. DATABASE_URL names a migrated database that has ../schema.sql.
import pg from "pg";

const db = new pg.Client({ connectionString: process.env.DATABASE_URL });
await db.connect();
try {
  await db.query("BEGIN");
  await db.query("UPDATE orders SET status = 'paid' WHERE id = $1", [42]);
  await db.query("SELECT outbox.enqueue($1, $2, $3)", ["orders", 42, JSON.stringify({ id: 42, status: "paid" })]);
  await db.query("COMMIT");
} finally {
  await db.end(); // rolls back what was not committed
}
