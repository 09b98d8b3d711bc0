"""Pays an order and enqueues its event. DATABASE_URL names a migrated database that has ../schema.sql."""

import os

import psycopg
from psycopg.types.json import Json

with psycopg.connect(os.environ["DATABASE_URL"]) as db, db.transaction():
    db.execute("UPDATE orders SET status = 'paid' WHERE id = %s", [42])
    db.execute("SELECT outbox.enqueue(%s, %s, %s)", ["orders", 42, Json({"id": 42, "status": "paid"})])
