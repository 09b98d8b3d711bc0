-- The application under test: its business rows are the checker's truth.
CREATE SCHEMA IF NOT EXISTS workload;
CREATE TABLE IF NOT EXISTS workload.accounts (key text PRIMARY KEY, version bigint NOT NULL);
CREATE TABLE IF NOT EXISTS workload.ledger (id bigint PRIMARY KEY, events integer NOT NULL);

-- Updates an account, then enqueues n events for it, to the topics in turn.
-- Calls in one transaction share a ledger row, whose id is returned. It is
-- random, so that a restored database does not use it again.
CREATE OR REPLACE FUNCTION workload.write(account text, topics text[], n integer, digests integer)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    txn bigint := coalesce(nullif(current_setting('workload.transaction', true), '')::bigint,
                           uuid_hash_extended(gen_random_uuid(), 0) & 9223372036854775807);
    first_version bigint;
    first_index   integer;
BEGIN
    PERFORM set_config('workload.transaction', txn::text, true);
    INSERT INTO workload.accounts AS a VALUES (account, n)
    ON CONFLICT (key) DO UPDATE SET version = a.version + n RETURNING version - n + 1 INTO first_version;
    INSERT INTO workload.ledger AS l VALUES (txn, n)
    ON CONFLICT (id) DO UPDATE SET events = l.events + n RETURNING events - n INTO first_index;
    FOR i IN 0 .. n - 1 LOOP
        PERFORM outbox.enqueue(topics[1 + (first_index + i) % cardinality(topics)], account, convert_to(format(
            '{"transaction":%s,"index":%s,"key":%s,"version":%s,"padding":"%s"}',
            txn, first_index + i, to_json(account), first_version + i,
            repeat(md5(concat_ws(' ', txn, first_index + i, account, first_version + i)), digests)), 'UTF8'));
    END LOOP;
    RETURN txn;
END $$;
