package kafka

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// brokerRetryStep is the default of the broker's add.partitions.to.txn.retry.backoff.ms.
	brokerRetryStep = 20 * time.Millisecond
	// Across a network the markers are written before any request can arrive. After
	// this many needless rests in a row there are no more, until a transaction is put off.
	needlessRestsLimit = 32
)

// Rest implements [engine.Session].
//
// Kafka answers a commit before it has written the markers, which takes about
// a millisecond. A transaction that starts meanwhile is put off for a whole
// brokerRetryStep, so it is quicker to ask the coordinator when it is done.
// This only saves time, so an answer that does not help ends the wait.
func (s *session) Rest(ctx context.Context) error {
	if s.id == "" || s.needlessRests >= needlessRestsLimit {
		return nil
	}
	request := kmsg.NewPtrDescribeTransactionsRequest()
	request.TransactionalIDs = []string{s.id}
	ctx, cancel := context.WithTimeout(ctx, 5*brokerRetryStep)
	defer cancel()
	for tries := 0; ; tries++ {
		response, err := request.RequestWith(ctx, s.client)
		if err != nil || len(response.TransactionStates) != 1 || !strings.HasPrefix(response.TransactionStates[0].State, "Prepare") {
			if s.needlessRests++; tries > 0 {
				s.needlessRests = 0
			}
			return nil
		}
		if tries > 0 {
			time.Sleep(time.Millisecond)
		}
	}
}
