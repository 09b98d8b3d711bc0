-- Gives this transaction the planner settings that outbox.pin_plans gave the functions. No locks.
SELECT set_config(split_part(setting, '=', 1), split_part(setting, '=', 2), true)
FROM pg_proc, unnest(proconfig) AS setting WHERE oid = 'outbox.read_by_id'::regproc
