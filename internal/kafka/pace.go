package kafka

import (
	"context"
	"time"
)

type pace struct{}

// Rest implements [engine.Session].
func (s *session) Rest(ctx context.Context) error {
	return pause(ctx, 2*time.Millisecond)
}
