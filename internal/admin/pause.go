package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// PauseRetention stops or restarts the emptying of old slots.
func PauseRetention(ctx context.Context, pool *pgxpool.Pool, paused bool) (StatusReport, error) {
	if _, err := change[bool](ctx, pool, "SELECT retention_paused FROM outbox.configure(retention_paused => $1)", paused); err != nil {
		return StatusReport{}, err
	}
	return Status(ctx, pool)
}

// Pause stops or restarts publishing, and waits until the leader, if there is
// one, says that it has. Because a resume waits too, a later pause cannot
// mistake the leader's old word for its answer.
func Pause(ctx context.Context, pool *pgxpool.Pool, paused bool, wait time.Duration) (StatusReport, error) {
	if _, err := change[bool](ctx, pool, "SELECT paused FROM outbox.configure(paused => $1)", paused); err != nil {
		return StatusReport{}, err
	}
	deadline := time.Now().Add(wait)
	for {
		status, err := Status(ctx, pool)
		if err != nil || wait == 0 || status.Leader == "" || (status.Activity == "paused") == paused {
			return status, err
		}
		if time.Now().After(deadline) {
			return status, fmt.Errorf("the request is stored, but after %s the leader %s is still %s; watch \"relay status\"",
				wait, status.Leader, status.Activity)
		}
		time.Sleep(pollEvery)
	}
}
