"""Ships each paid order once, however often Kafka delivers its event.

DATABASE_URL names a database that has had `relay migrate --inbox`. BROKERS,
GROUP and TOPIC say what to read.
"""

import json
import os

import psycopg
from confluent_kafka import Consumer, KafkaException

group = os.environ["GROUP"]
consumer = Consumer({
    "bootstrap.servers": os.environ["BROKERS"],
    "group.id": group,
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
})
consumer.subscribe([os.environ["TOPIC"]])

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
    db.execute("CREATE TABLE IF NOT EXISTS shipments (order_id bigint NOT NULL)")
    while True:
        record = consumer.poll(1.0)
        if record is None:
            continue
        if record.error():
            raise KafkaException(record.error())
        headers = dict(record.headers())
        with db.transaction():
            (first,) = db.execute(
                "SELECT inbox.claim(%s, %s, %s::bytea, %s::bytea)",
                [group, record.topic(), headers["idempotency-key"], headers.get("outbox-source")],
            ).fetchone()
            if first:
                db.execute("INSERT INTO shipments VALUES (%s)", [json.loads(record.value())["id"]])
        # After the database: a crash in between repeats the record, and the claim skips it.
        consumer.commit(record, asynchronous=False)
