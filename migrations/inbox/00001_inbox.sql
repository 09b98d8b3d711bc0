-- The inbox: what a consumer's database remembers about Kafka.
-- Every function runs with its caller's rights; inbox.grant_access gives them.

-- +goose Up
CREATE SCHEMA IF NOT EXISTS inbox;

CREATE FUNCTION inbox.schema_version() RETURNS integer
LANGUAGE sql STABLE AS 'SELECT 1';

-- Where each group stands. These are the truth; Kafka holds a copy.
CREATE TABLE inbox.offsets (
  id               bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  consumer_group   text COLLATE "C" NOT NULL,
  topic            text COLLATE "C" NOT NULL,
  partition        integer NOT NULL CHECK (partition >= 0),
  next_offset      bigint NOT NULL CHECK (next_offset >= 0),
  -- Of the last record consumed, so that a truncated log is noticed.
  leader_epoch     integer NOT NULL DEFAULT -1,
  -- Tells a recreated topic from the old one. NULL after a move.
  topic_id         uuid,
  -- The fence: new each time that a member takes the partition.
  owner            uuid,
  -- Every record that reached Kafka before this moment has been consumed.
  consumed_through timestamptz NOT NULL DEFAULT '-infinity',
  UNIQUE (consumer_group, topic, partition)
) WITH (fillfactor = 50);

-- The records whose effects are applied. A digest stands for the key, which
-- can be any bytes of any length, and can be personal data.
CREATE TABLE inbox.claims (
  digest         uuid PRIMARY KEY,
  claimed_at     timestamptz NOT NULL DEFAULT now(),
  consumer_group text COLLATE "C" NOT NULL,
  topic          text COLLATE "C" NOT NULL
);
CREATE INDEX claims_by_age ON inbox.claims (consumer_group, topic, claimed_at);

CREATE TABLE inbox.dead_letters (
  id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  consumer_group text COLLATE "C" NOT NULL,
  topic          text COLLATE "C" NOT NULL,
  partition      integer NOT NULL,
  record_offset  bigint NOT NULL,
  -- As in Kafka, whose range is wider than timestamptz's.
  timestamp_ms   bigint NOT NULL,
  key            bytea,
  value          bytea,
  header_keys    bytea[] NOT NULL,
  header_values  bytea[] NOT NULL,
  error          text NOT NULL,
  attempts       integer NOT NULL DEFAULT 1,
  failed_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX dead_letters_by_group ON inbox.dead_letters (consumer_group, id);

-- Claims a record for the caller's transaction. False: a duplicate.
-- The dedupe package computes the same digest for its batches.
-- +goose StatementBegin
CREATE FUNCTION inbox.claim(consumer_group text, topic text, idempotency_key bytea, source bytea DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF coalesce(consumer_group, '') = '' OR coalesce(topic, '') = '' OR coalesce(idempotency_key, '') = '' THEN
    RAISE invalid_parameter_value USING
      MESSAGE = format('inbox.claim: %s is null or empty', CASE
        WHEN coalesce(consumer_group, '') = '' THEN 'consumer_group'
        WHEN coalesce(topic, '') = '' THEN 'topic'
        ELSE 'idempotency_key' END);
  END IF;
  source := coalesce(source, '');
  INSERT INTO inbox.claims (digest, consumer_group, topic)
  VALUES (
    encode(substr(sha256(
      convert_to(claim.consumer_group, 'UTF8') || decode('00', 'hex') ||
      convert_to(claim.topic, 'UTF8') || decode('00', 'hex') ||
      int4send(length(source)) || source || idempotency_key), 1, 16), 'hex')::uuid,
    claim.consumer_group, claim.topic)
  ON CONFLICT DO NOTHING;
  RETURN FOUND;
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION inbox.claim(consumer_group text, topic text, idempotency_key text, source text DEFAULT NULL)
RETURNS boolean LANGUAGE sql AS $$
  SELECT inbox.claim(consumer_group, topic, convert_to(idempotency_key, 'UTF8'), convert_to(source, 'UTF8'))
$$;
-- +goose StatementEnd

-- Forgets up to max_rows old claims, and returns how many. Age is counted back
-- from the group's slowest partition, not from now: a duplicate that waits in
-- Kafka for a stopped consumer must still find its claim.
-- +goose StatementBegin
CREATE FUNCTION inbox.prune(consumer_group text, topic text, keep interval, max_rows integer DEFAULT 1000)
RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  horizon timestamptz;
  pruned  integer;
BEGIN
  IF keep IS NULL OR keep <= interval '0' OR max_rows IS NULL OR max_rows <= 0 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'inbox.prune: keep and max_rows must be positive';
  END IF;
  SELECT coalesce(min(o.consumed_through), now()) - keep INTO horizon
  FROM inbox.offsets o WHERE o.consumer_group = prune.consumer_group AND o.topic = prune.topic;

  DELETE FROM inbox.claims WHERE ctid = ANY (ARRAY(
    SELECT c.ctid FROM inbox.claims c
    WHERE c.consumer_group = prune.consumer_group AND c.topic = prune.topic AND c.claimed_at < horizon
    ORDER BY c.claimed_at LIMIT max_rows FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS pruned = ROW_COUNT;
  RETURN pruned;
END $$;
-- +goose StatementEnd

-- Makes a group go on from next_offset. A running member is fenced, and rejoins there.
-- +goose StatementBegin
CREATE FUNCTION inbox.move_offset(consumer_group text, topic text, partition integer, next_offset bigint)
RETURNS void LANGUAGE sql AS $$
  INSERT INTO inbox.offsets (consumer_group, topic, partition, next_offset) VALUES ($1, $2, $3, $4)
  ON CONFLICT (consumer_group, topic, partition) DO UPDATE
  SET next_offset = excluded.next_offset, leader_epoch = -1, topic_id = NULL, owner = NULL,
      consumed_through = '-infinity'
$$;
-- +goose StatementEnd

-- The functions from here to grant_access serve dedupe.Consume alone.

-- Ends the session of any batch still open on a partition. A frozen member
-- would keep its locks, and in mid-result no server timeout reaches it.
-- +goose StatementBegin
CREATE FUNCTION inbox.end_open_batch(offsets_id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
  WHERE datname = current_database() AND application_name = 'dedupe batch ' || offsets_id;
EXCEPTION WHEN insufficient_privilege THEN
  NULL; -- Another role's: its idle timeout will end it.
END $$;
-- +goose StatementEnd

-- Fences the partition's last owner. A new partition starts at first_offset.
-- +goose StatementBegin
CREATE FUNCTION inbox.take_partition(consumer_group text, topic text, partition integer, topic_id uuid, first_offset bigint)
RETURNS inbox.offsets LANGUAGE sql SET lock_timeout = '1s' AS $$
  SELECT inbox.end_open_batch(o.id) FROM inbox.offsets o
  WHERE o.consumer_group = $1 AND o.topic = $2 AND o.partition = $3;

  INSERT INTO inbox.offsets AS o (consumer_group, topic, partition, topic_id, next_offset, owner)
  VALUES ($1, $2, $3, $4, $5, gen_random_uuid())
  ON CONFLICT (consumer_group, topic, partition) DO UPDATE
  SET owner = excluded.owner, topic_id = coalesce(o.topic_id, excluded.topic_id)
  RETURNING *
$$;
-- +goose StatementEnd

-- Returns the offset once the owner's last batch has committed or never can.
-- NULL: the caller is not the owner.
-- +goose StatementBegin
CREATE FUNCTION inbox.settle_batch(offsets_id bigint, owner uuid)
RETURNS bigint LANGUAGE sql SET lock_timeout = '1s' AS $$
  SELECT inbox.end_open_batch(o.id) FROM inbox.offsets o WHERE o.id = $1 AND o.owner = $2;
  SELECT o.next_offset FROM inbox.offsets o WHERE o.id = $1 AND o.owner = $2 FOR UPDATE
$$;
-- +goose StatementEnd

-- Locks the partition, claims the digests, and returns those that were free.
-- NULL: the caller is not the owner, or the offset is not where it thinks.
-- +goose StatementBegin
CREATE FUNCTION inbox.begin_batch(
  offsets_id bigint, owner uuid, next_offset bigint, digests uuid[], lock_timeout_ms bigint)
RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
  held    inbox.offsets;
  claimed uuid[];
BEGIN
  SELECT * INTO held FROM inbox.offsets o
  WHERE o.id = offsets_id AND o.owner = begin_batch.owner AND o.next_offset = begin_batch.next_offset
  FOR UPDATE;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;

  PERFORM set_config('application_name', 'dedupe batch ' || offsets_id, true);
  IF lock_timeout_ms > 0 THEN
    PERFORM set_config('lock_timeout', lock_timeout_ms::text, true);
  END IF;

  -- In one order, so that two partitions with the same keys cannot deadlock here.
  WITH inserted AS (
    INSERT INTO inbox.claims (digest, consumer_group, topic)
    SELECT d, held.consumer_group, held.topic FROM unnest(digests) d ORDER BY d
    ON CONFLICT DO NOTHING RETURNING digest)
  SELECT coalesce(array_agg(digest), '{}') INTO claimed FROM inserted;
  RETURN claimed;
END $$;
-- +goose StatementEnd

-- Moves the offset, and gives back the claims of records that the batch did not reach.
-- +goose StatementBegin
CREATE FUNCTION inbox.finish_batch(
  offsets_id bigint, next_offset bigint, leader_epoch integer, unreached uuid[], behind_ms bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
  IF cardinality(unreached) > 0 THEN
    DELETE FROM inbox.claims WHERE digest = ANY (unreached);
  END IF;
  UPDATE inbox.offsets o
  SET next_offset = finish_batch.next_offset, leader_epoch = finish_batch.leader_epoch,
      consumed_through = greatest(o.consumed_through, now() - behind_ms * interval '1 millisecond')
  WHERE o.id = offsets_id;
END $$;
-- +goose StatementEnd

-- A batch holds a cursor WITH HOLD over this function until it is done. COMMIT
-- runs such a cursor, so a handler's own COMMIT fails instead of keeping half a batch.
-- +goose StatementBegin
CREATE FUNCTION inbox.refuse_commit() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RAISE invalid_transaction_termination USING MESSAGE = 'a dedupe handler must not commit its transaction';
END $$;
-- +goose StatementEnd

-- Gives a role all that a consumer needs, the operator's calls included.
-- +goose StatementBegin
CREATE FUNCTION inbox.grant_access(role_name name) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  -- GRANT would read "public" as everybody.
  IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role_name) THEN
    RAISE undefined_object USING MESSAGE = format('inbox.grant_access: role %L does not exist', role_name);
  END IF;
  EXECUTE format('GRANT USAGE ON SCHEMA inbox TO %I', role_name);
  EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON inbox.offsets, inbox.claims, inbox.dead_letters TO %I', role_name);
  EXECUTE format('GRANT EXECUTE ON FUNCTION inbox.schema_version, inbox.claim(text, text, bytea, bytea), '
    'inbox.claim(text, text, text, text), inbox.prune, inbox.move_offset, inbox.end_open_batch, inbox.take_partition, '
    'inbox.settle_batch, inbox.begin_batch, inbox.finish_batch, inbox.refuse_commit TO %I', role_name);
END $$;
-- +goose StatementEnd

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA inbox FROM PUBLIC;

-- +goose Down
DROP FUNCTION inbox.schema_version, inbox.claim(text, text, bytea, bytea), inbox.claim(text, text, text, text),
  inbox.prune, inbox.move_offset, inbox.end_open_batch, inbox.take_partition, inbox.settle_batch,
  inbox.begin_batch, inbox.finish_batch, inbox.refuse_commit, inbox.grant_access;
DROP TABLE inbox.dead_letters, inbox.claims, inbox.offsets;
