-- Gives this transaction the planner settings of a bitmap scan. No locks.
SELECT set_config(split_part(setting, '=', 1), split_part(setting, '=', 2), true)
FROM pg_proc, unnest(proconfig) AS setting WHERE oid = 'outbox.measure_ids'::regproc
