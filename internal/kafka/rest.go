package kafka

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/internal/nap"
)

const (
	// brokerRetryStep is the default of the broker's add.partitions.to.txn.retry.backoff.ms.
	brokerRetryStep = 20 * time.Millisecond
	// shortestNap is about what it costs to sleep at all.
	shortestNap = 100 * time.Microsecond
	// troubledCommit may have waited for a broker to be given up, so partitions may have lost their leaders.
	troubledCommit = time.Second
)

// Rest implements [engine.Session].
//
// Kafka answers a commit before it has written the markers. A transaction that
// starts meanwhile is put off for a whole brokerRetryStep, so it is quicker to
// ask the coordinator when it is done. Asking too soon takes its time from the
// markers. An answer that does not help ends the wait.
func (s *session) Rest(ctx context.Context) error {
	if s.id == "" {
		return nil
	}
	request := kmsg.NewPtrDescribeTransactionsRequest()
	request.TransactionalIDs = []string{s.id}
	ctx, cancel := context.WithTimeoutCause(ctx, silenceLimit, errSilent)
	defer cancel()
	// Markers take the paths that the commit took. With replicas, a first answer
	// can be no however late it is asked, which alone would only ever lengthen the pause.
	expected, began := min(s.markerTime, markerTime(s.commitTook)), time.Now()
	for tries := 0; ; tries++ {
		if pause := expected.pause(tries); pause >= shortestNap {
			nap.For(pause)
		}
		response, err := request.RequestWith(ctx, s.client)
		if err != nil || len(response.TransactionStates) != 1 || !strings.HasPrefix(response.TransactionStates[0].State, "Prepare") {
			s.markerTime.learn(tries)
			break
		}
	}
	if errors.Is(context.Cause(ctx), errSilent) {
		return s.explain(errSilent)
	}
	if s.commitTook+time.Since(began) >= troubledCommit {
		for _, t := range s.topics {
			t.checked = time.Time{}
		}
	}
	return nil
}

// markerTime is how long after a commit it is worth asking. It settles where two first answers of three are yes.
type markerTime time.Duration

func (m markerTime) pause(tries int) time.Duration {
	if tries == 0 {
		return time.Duration(m)
	}
	return min(time.Duration(tries)*shortestNap+time.Duration(m)/8, brokerRetryStep)
}

func (m *markerTime) learn(tries int) {
	if step := *m/16 + markerTime(shortestNap/16); tries == 0 {
		*m = max(*m-step, 0)
	} else {
		*m = min(*m+2*step, markerTime(brokerRetryStep))
	}
}
