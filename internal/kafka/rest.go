package kafka

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// brokerRetryStep is the default of the broker's add.partitions.to.txn.retry.backoff.ms.
const brokerRetryStep = 20 * time.Millisecond

// Rest implements [engine.Session].
//
// Kafka answers a commit before it has written the markers, which takes about
// a millisecond. A transaction that starts meanwhile is put off for a whole
// brokerRetryStep, so it is quicker to ask the coordinator when it is done.
// This only saves time, so an answer that does not help ends the wait.
func (s *session) Rest(ctx context.Context) error {
	if s.id == "" {
		return nil
	}
	request := kmsg.NewPtrDescribeTransactionsRequest()
	request.TransactionalIDs = []string{s.id}
	ctx, cancel := context.WithTimeout(ctx, 5*brokerRetryStep)
	defer cancel()
	for tries := 0; ; tries++ {
		response, err := request.RequestWith(ctx, s.client)
		if err != nil || len(response.TransactionStates) != 1 || !strings.HasPrefix(response.TransactionStates[0].State, "Prepare") {
			return nil
		}
		if tries > 0 {
			time.Sleep(time.Millisecond)
		}
	}
}
